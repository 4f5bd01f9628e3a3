#include "plan/lower/batch.h"

#include <algorithm>

#include "graph/bind.h"
#include "graph/infer.h"
#include "plan/ir/walk.h"
#include "qfuse/error.h"

namespace qfuse::plan {
namespace {

using graph::index_of;
using graph::NodeId;
using graph::ValueId;

/// Whether more samples only add rows to it: each has its own run of them, and they fill the buffer
/// in order. A constant must be the same for every row.
bool grows_by_rows(const Plan& plan, const View& view) {
  const Buffer& buffer = plan.buffers[view.buffer];
  if (view.extent.batch % plan.batch != 0) return false;
  if (buffer.role == Buffer::Role::constant) return view.stride.batch == 0;
  return view.extent.batch * view.stride.batch * size_of(view.type) == buffer.bytes;
}

bool layers_keep_samples_apart(const Plan& plan) {
  bool apart = true;
  for (const Layer& layer : plan.layers) {
    const View& input = layer.input();
    apart = apart && plan.buffers[input.buffer].role != Buffer::Role::constant;
    for_each_view(layer.head(), [&](const View& view) {
      apart = apart && view.extent.batch == input.extent.batch && grows_by_rows(plan, view);
    });
  }
  return apart;
}

/// Whether numbers that come from a shape are used for anything but reshaping. The plan holds them
/// as constants.
bool computes_with_shapes(const graph::Graph& graph) {
  std::vector<bool> from_shape(graph.value_limit());
  const auto is_from_shape = [&](ValueId value) -> bool { return from_shape[index_of(value)]; };
  for (const NodeId id : graph.nodes()) {
    const graph::Node& node = graph.node(id);
    const bool reads_shape = std::ranges::any_of(node.inputs, is_from_shape);
    if (!graph.is_run_time(graph.output(id)))
      from_shape[index_of(graph.output(id))] = reads_shape || graph::is<graph::ShapeOf>(node.op);
    else if (reads_shape && !graph::is_reshape(node.op))
      return true;
  }
  return false;
}

/// Only a reshape may change the first extent, because it leaves the samples in their order.
bool keeps_rows(const graph::Graph& graph, NodeId id) {
  const graph::Node& node = graph.node(id);
  const std::int64_t rows = graph.shape(graph.output(id)).front();
  return graph::is_reshape(node.op) || std::ranges::all_of(node.inputs, [&](ValueId input) {
           const Shape& shape = graph.shape(input);
           return !graph.is_run_time(input) || (!shape.empty() && shape.front() == rows);
         });
}

/// Nothing if the model does not take that batch size.
std::optional<graph::Graph> at_batch(const graph::Graph& imported, const Plan& plan,
                                     std::int64_t batch) {
  graph::InputShapes shapes;
  for (const Port& port : plan.inputs) (shapes[port.name] = port.shape).front() = batch;
  try {
    return graph::bind_shapes(imported, shapes);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

bool runs_any_batch(const Plan& plan, const graph::Graph& imported) {
  const auto is_batched = [&](const Port& port) {
    return !port.shape.empty() && port.shape.front() == plan.batch;
  };
  if (plan.inputs.empty() || !std::ranges::all_of(plan.inputs, is_batched) ||
      !std::ranges::all_of(plan.outputs, is_batched) || !layers_keep_samples_apart(plan) ||
      computes_with_shapes(imported))
    return false;

  // Every operator treats the samples alike if, whatever the batch size, the first extent of every
  // value is in proportion to it and no other extent changes. One is special, as it broadcasts and
  // can be squeezed; a size above the plan's matches no constant that the plan's own does.
  const std::optional<graph::Graph> one = at_batch(imported, plan, 1);
  const std::optional<graph::Graph> many = at_batch(imported, plan, plan.batch + 1);
  if (!one || !many) return false;
  return std::ranges::all_of(imported.nodes(), [&](NodeId node) {
    const ValueId value = imported.output(node);
    if (!imported.is_run_time(value)) return true;
    Shape expected = one->shape(value);
    if (element_count(expected) == 0) return false;  // What follows from it is a constant.
    if (expected.empty() || !keeps_rows(*one, node)) return false;
    expected.front() *= plan.batch + 1;
    const graph::Node& own = many->node(node);
    return many->shape(value) == expected &&
           !graph::mixes_samples(own.op, graph::operands_of(*many, own.inputs));
  });
}

}  // namespace qfuse::plan
