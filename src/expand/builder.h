#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "expand/bounds.h"
#include "expand/count.h"
#include "graph/graph.h"

namespace qfuse::expand {

class Builder;

/// A tensor of the graph that is being written.
///
/// It is *open* if an extent depends on data. The graph's value then has the most that each extent
/// can be, its capacity. Along each axis the real elements come first, and the rest is padding that
/// may hold any number.
struct Term {
  Builder* builder = nullptr;
  graph::ValueId id{};
  Counts extents;
  /// Its elements, if it comes from the shape of an open tensor and not all of them are fixed.
  Counts numbers;

  DType type() const;
  std::size_t rank() const { return extents.size(); }
  bool is_open() const { return !are_fixed(extents); }
  bool is_run_time() const;
  /// "'x' (8x?)", for messages.
  std::string shown() const;

  /// A negative axis counts from the end.
  const Count& extent(std::int64_t axis) const;
  /// These two throw Error if what they give depends on data.
  std::int64_t length(std::int64_t axis) const;
  Shape shape() const;

  /// See Graph::known(). Nothing if it is open.
  std::optional<Tensor> known() const;

  /// The same value, with its padding taken for elements.
  Term padded() const { return {builder, id, counts_of(capacity_of(extents))}; }
  /// The reverse. The extents have its capacity.
  Term with_extents(Counts real) const;
};

using Terms = std::vector<Term>;

/// Writes a graph with shapes, and without Composites or computed parameters.
class Builder {
 public:
  /// The node of the model that new nodes stand for.
  struct Place {
    std::string node;
    std::string description;  ///< "Conv 'stem'".
    std::string value;        ///< New values are named after it.
  };

  /// Starts with the inputs of `model`, which must outlive it.
  Builder(const graph::Graph& model, const std::vector<Shape>& shapes, Bounds bounds);

  graph::Graph& graph() { return graph_; }
  const Bounds& bounds() const { return bounds_; }
  Term term(graph::ValueId value) { return {this, value, counts_of(graph_.shape(value))}; }

  Place place;

  /// If set, a boolean scalar: what is added counts only in the runs where that holds, and must
  /// find no fault in the others.
  std::optional<Term> guard;

  /// Adds the node as it is, so it works on the padding too. See apply_op() for the real thing.
  Term emit(graph::Op op, const Terms& inputs, const std::string& name = {},
            std::vector<std::string> absorbed = {});

  Term constant(Tensor tensor, const std::string& name = {});
  Term integers(const std::vector<std::int64_t>& values);
  Term integer(std::int64_t value, DType type = DType::i64);
  Term number(double value, DType type);
  /// The i64 numbers from 0 up to `length`.
  Term iota(std::int64_t length);

  /// Calls `make` only once for each key, so that equal sizes get one symbol and one launch.
  Term once(const std::string& what, const Counts& key, const std::function<Term()>& make);

  /// The results of checks that a run must make although nothing reads them.
  Terms checks;
  /// Conditions that shapes have decided.
  std::vector<graph::ValueId> decisions;

 private:
  std::string fresh_name() const;

  const graph::Graph& model_;
  graph::Graph graph_;
  Bounds bounds_;
  std::map<std::pair<std::string, Counts>, Term> made_;
};

}  // namespace qfuse::expand
