#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "check/bounds.h"
#include "graph/interpreter.h"
#include "plan/ir/plan.h"

namespace qfuse::check {

/// What the literal graph says about a plan's values.
class Reference {
 public:
  Reference(const graph::Graph& imported, const plan::Plan& plan, const graph::Tensors& inputs);

  /// Of the value that has the same elements, perhaps in another order.
  const std::string& imported_name(const std::string& name) const;

  const Tensor& output(const plan::Port& port) const { return values_.at(port.name); }

  /// Nothing for a value that a rewrite made, if nothing says how.
  std::optional<Tensor> find(const plan::View& view) const;

  /// The coarsest that the graph itself rounds to inside the stage.
  Precision precision_inside(const plan::Stage& stage) const;

  /// The elements of `output` that may round either way, if these stages compute it in one go.
  std::vector<bool> ties(std::span<const plan::Stage> stages, const plan::View& output) const;

 private:
  /// The values from which one that a rewrite made can be computed.
  std::vector<std::string> sources_of(const std::string& name) const;
  void add_with_sources(const std::string& name, std::set<std::string>& names) const;
  std::optional<std::vector<Tensor>> inputs_of(const plan::Derivation& derivation) const;
  void derive(const std::string& name);

  /// `elements`, which lie like those of the value `name`, in the order in which a layer has that.
  Tensor as_computed(const std::string& name, const Tensor& elements) const;

  std::vector<graph::NodeId> nodes_of(const plan::Stage& stage) const;
  /// Whether its result may differ from the graph's in the last bits.
  bool is_inexact(const plan::Stage& stage) const;
  std::vector<graph::NodeId> quantizations_near_ties(std::span<const plan::Stage> stages) const;

  const graph::Graph& graph_;
  const std::map<std::string, graph::Origin>& origins_;
  const std::map<std::string, plan::Derivation>& derivations_;
  std::set<std::string> attempted_;
  std::unordered_multimap<std::string, graph::NodeId> nodes_;
  graph::Tensors values_;
};

}  // namespace qfuse::check
