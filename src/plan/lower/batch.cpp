#include "plan/lower/batch.h"

#include <algorithm>

#include "graph/bind.h"
#include "graph/infer.h"
#include "graph/movement.h"
#include "plan/ir/walk.h"
#include "qfuse/error.h"

namespace qfuse::plan {
namespace {

using graph::index_of;
using graph::NodeId;
using graph::ValueId;

bool layers_keep_samples_apart(const Plan& plan) {
  bool apart = true;
  for (const Layer& layer : plan.layers) {
    const Stage& stage = layer.stages.front();
    apart = apart && plan.buffers[stage.input.buffer].role != Buffer::Role::constant;
    for_each_view(stage,
                  [&](const View& view) { apart = apart && view.extent.batch == plan.batch; });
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

/// Whether it mixes the samples and yet may keep their number, so that no shape gives it away.
bool works_along_batch(const graph::Graph& graph, NodeId id) {
  const graph::Op& op = graph.node(id).op;
  const auto is_batch = [&](std::int64_t axis) {
    return graph::resolve_axis(axis, graph.shape(graph.input(id, 0)).size()) == 0;
  };
  if (const auto* softmax = std::get_if<graph::Softmax>(&op)) return is_batch(softmax->axis);
  if (const auto* gather = std::get_if<graph::Gather>(&op)) return is_batch(gather->axis);
  if (graph::is<graph::MaxPoolIndices>(op)) return true;  // They count from the first sample.
  const auto* norm = std::get_if<graph::Normalize>(&op);
  return norm && norm->kind == graph::Normalize::Kind::layer && is_batch(norm->axis);
}

/// Whether a Slice, Pad or Resize moves samples, or would drop some of a larger batch.
bool selects_samples(const graph::Graph& graph, NodeId node) {
  const graph::Op& op = graph.node(node).op;
  if (!graph::is<graph::Slice, graph::Pad, graph::Resize>(op)) return false;
  graph::Operands inputs = graph::operands_of(graph, graph.node(node).inputs);
  if (graph::is<graph::Pad>(op)) return graph::pads_of(inputs).front().before != 0;
  if (const auto* resize = std::get_if<graph::Resize>(&op))
    return !graph::resize_of(*resize, inputs).front().is_unchanged();
  constexpr std::int64_t kHugeBatch = std::int64_t{1} << 24;
  inputs.front().shape.front() = kHugeBatch;
  const graph::SliceAxis cut = graph::slice_of(graph::Slice{}, inputs).front();
  return cut.step != 1 || cut.output != kHugeBatch;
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

  // Every operator treats the samples alike if, whatever the batch size, it is the first extent of
  // every value and no other extent changes. One is special, as it broadcasts and can be squeezed;
  // a size above the plan's matches no constant that the plan's own does.
  const std::optional<graph::Graph> one = at_batch(imported, plan, 1);
  const std::optional<graph::Graph> many = at_batch(imported, plan, plan.batch + 1);
  if (!one || !many) return false;
  return std::ranges::all_of(imported.nodes(), [&](NodeId node) {
    const ValueId value = imported.output(node);
    if (!imported.is_run_time(value)) return true;
    Shape expected = one->shape(value);
    if (element_count(expected) == 0) return false;  // What follows from it is a constant.
    if (expected.empty() || expected.front() != 1 || works_along_batch(*one, node)) return false;
    expected.front() = plan.batch + 1;
    return many->shape(value) == expected && !selects_samples(*many, node);
  });
}

}  // namespace qfuse::plan
