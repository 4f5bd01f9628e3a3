#pragma once

#include <vector>

#include "graph/graph.h"
#include "plan/ir/plan.h"
#include "plan/options.h"

namespace qfuse::plan {

/// What layers store and multiply each value as. With Options::fp16 or bf16, a float32 value stays
/// FP32 where the graph shows that a half would not hold it: after a constant beyond FP16's range,
/// such as a mask of -1e9, and where it stands for an integer, a coordinate or a running sum.
/// So does a detector's decoding of its boxes.
class WorkingTypes {
 public:
  /// `order` is the graph's schedule().
  WorkingTypes(const graph::Graph& graph, const std::vector<graph::NodeId>& order,
               const Options& options);

  DType operator()(graph::ValueId value) const { return types_[graph::index_of(value)]; }

 private:
  std::vector<DType> types_;
};

/// Whether a node with weights sums the shares of a Softmax to one number, as detectors turn bins
/// into a distance.
bool takes_expectation(const graph::Graph& graph, graph::NodeId node);

/// Sets View::is_narrowed throughout the plan.
void mark_narrowed_views(Plan& plan, const graph::Graph& imported, const Options& options);

}  // namespace qfuse::plan
