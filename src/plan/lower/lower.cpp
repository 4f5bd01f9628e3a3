#include "plan/lower/lower.h"

#include <algorithm>

#include "core/interrupt.h"
#include "graph/samples.h"
#include "plan/lower/attention.h"
#include "plan/lower/batch.h"
#include "plan/lower/elementwise.h"
#include "plan/lower/geometry.h"
#include "plan/lower/head.h"
#include "plan/lower/indexing.h"
#include "plan/lower/integers.h"
#include "plan/lower/matrix_product.h"
#include "plan/lower/placer.h"
#include "plan/lower/resampling.h"
#include "plan/lower/rows.h"
#include "plan/lower/schedule.h"
#include "plan/lower/working_types.h"
#include "plan/memory/pitch.h"

namespace qfuse::plan {
namespace {

using graph::NodeId;
using graph::ValueId;

/// A matrix that is stored K x M is, seen channels first, K channels of M pixels.
View read_transposed(Placer& placer, ValueId matrix, const Axes& frame) {
  const View pixels = placer.read_pitched(matrix, {1, frame.channels, {1, 1, frame.batch}});
  return View::channels_last(pixels.buffer, pixels.type, frame, pixels.pixel_pitch());
}

void open_stage(const graph::Graph& graph, NodeId node, Head head, Drafts& drafts, Placer& placer) {
  const auto* gemm = std::get_if<graph::Gemm>(&graph.node(node).op);
  if (std::holds_alternative<Convolution>(head.operation) && !(gemm && gemm->transpose_a))
    head = with_softmax_inside(graph, std::move(head));
  Stage stage{.name = graph.node(node).name, .operation = std::move(head.operation)};
  if (gemm && gemm->transpose_a)
    stage.input = read_transposed(placer, head.input, head.input_frame);
  else if (std::holds_alternative<Convolution>(stage.operation))
    stage.input = placer.read_pitched(head.input, head.input_frame);
  else
    stage.input = placer.read(head.input, head.input_frame);

  Draft& draft = drafts.open(std::move(stage), head.input, head.output_frame);
  draft.is_transposed = head.is_transposed;
  const ValueId output = graph.output(node);
  Formula result =
      draft.epilogue.affine(draft.epilogue.source(), head.from_source.scale, head.from_source.bias);
  if (const std::optional<ValueId> addend = graph.optional_input(node, 2); gemm && addend)
    result = add_constant(graph, drafts, placer, draft, result, graph.shape(output), *addend,
                          gemm->beta);
  drafts.define(output, draft, result);
}

/// A Dequantize that only reads a model input's codes says nothing about the rest.
bool is_meant_to_be_quantized(const graph::Graph& graph) {
  return std::ranges::any_of(graph.find_all<graph::Dequantize>(), [&](NodeId node) {
    const ValueId codes = graph.input(node, 0);
    return !graph.is_run_time(codes) || graph.producer<graph::Quantize>(codes);
  });
}

bool is_pooling(const graph::Op& op) {
  return graph::is<graph::MaxPool, graph::GlobalMaxPool, graph::AveragePool,
                   graph::GlobalAveragePool, graph::ReduceMean>(op);
}

}  // namespace

Plan lower(const graph::Graph& optimized, const graph::Graph& imported, const Options& options,
           graph::Remarks& remarks) {
  // Floating point is worth a remark only in a model that was meant to be quantized.
  graph::Remarks unheard;
  graph::Remarks& why_float = is_meant_to_be_quantized(imported) ? remarks : unheard;

  Drafts drafts(optimized, schedule(optimized));
  graph::InputShapes shapes;
  for (const graph::Port& input : optimized.inputs())
    shapes[optimized.name(input.value)] = optimized.shape(input.value);
  const bool takes_any_batch = options.treats_samples_alike
                                   ? *options.treats_samples_alike
                                   : graph::treats_samples_alike(imported, shapes);
  Placer placer(optimized, imported, drafts, options, remarks, takes_any_batch);
  for (const NodeId node : without_head_splits(optimized, drafts.order())) {
    if (!optimized.is_run_time(optimized.output(node))) continue;
    poll_interrupt();
    const graph::Op& op = optimized.node(node).op;
    if (graph::has_weights(op))
      open_stage(optimized, node,
                 convolution_head(optimized, node, placer.arena_type(optimized.input(node, 0)),
                                  options.tf32 && !takes_expectation(optimized, node), why_float,
                                  options.weight_cache),
                 drafts, placer);
    else if (is_pooling(op))
      open_stage(optimized, node, pooling_head(optimized, node), drafts, placer);
    else if (works_on_rows(op))
      lower_rows(optimized, node, drafts, placer);
    else if (graph::is<graph::MatrixProduct>(op))
      lower_matrix_product(optimized, node, drafts, placer);
    else if (graph::is<graph::Attention>(op))
      placer.attention(node);
    else if (graph::is<graph::WeightedSamples>(op))
      placer.weighted_samples(node);
    else if (works_by_index(op))
      lower_indexing(optimized, node, drafts, placer);
    else if (reads_coordinates(op))
      lower_geometry(optimized, node, drafts, placer);
    else if (graph::is<graph::FitFrame>(op))
      lower_fit_frame(optimized, node, drafts, placer);
    else if (graph::is<graph::Custom>(op))
      placer.custom(node);
    else if (graph::is<graph::Transpose>(op))
      placer.transpose(node);
    else if (graph::is<graph::Concat>(op))
      placer.concat(node);
    else if (graph::is<graph::Slice, graph::Resize, graph::Pad>(op))
      lower_selection(optimized, node, drafts, placer);
    else if (!graph::is_reshape(op))
      lower_elementwise(optimized, node, drafts, placer, options, remarks);
    if (graph::is<graph::Cast>(op)) placer.see_through_cast(node);
  }

  Plan plan = placer.finish();
  settle_integer_types(plan);
  mark_narrowed_views(plan, imported, options);
  choose_pitches(plan);
  if (!plan.inputs.empty() && !plan.inputs.front().shape.empty())
    plan.batch = std::max<std::int64_t>(plan.inputs.front().shape.front(), 1);
  if (takes_any_batch) free_batch(plan);
  return plan;
}

}  // namespace qfuse::plan
