#pragma once

#include <span>
#include <string>

#include "graph/graph.h"
#include "plan/ir/plan.h"

namespace qfuse::plan {

/// Names views so that `check` can find their elements: after a value of the imported graph, or
/// else after one whose origin or derivation it records in the plan.
class CheckableNames {
 public:
  CheckableNames(const graph::Graph& graph, const graph::Graph& imported,
                 std::span<const graph::NodeId> order, Plan& plan);

  std::string of(graph::ValueId value) const;

  /// A Quantize that moved up across `transpose` leaves the imported name only after it: on
  /// `result`.
  void derive_origin(graph::NodeId transpose, graph::ValueId result);

  /// Lets `check` compute the node's result, if the imported graph lacks it. The constructor does
  /// so for all but Transposes, of which a store may do the work.
  void derive(graph::NodeId node);

 private:
  bool is_checkable(const std::string& name) const;

  const graph::Graph& graph_;
  const graph::Graph& imported_;
  Plan& plan_;
};

}  // namespace qfuse::plan
