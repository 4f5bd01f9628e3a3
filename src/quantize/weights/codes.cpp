#include "quantize/weights/codes.h"

#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "core/error.h"
#include "core/float8.h"
#include "passes/fold.h"
#include "quantize/weights/layout.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

/// The index of the scale for these weights.
std::int64_t scale_index(const WeightLayout& layout, std::int64_t axis, std::int64_t filter,
                         std::int64_t channel) {
  if (layout.filters_first) return filter;
  return axis == 0 ? channel : filter % (layout.filters / layout.groups);
}

/// Runtimes that add the bias as an INT32 need room for it, also beside a filter that has died.
void make_room_for_bias(const Graph& graph, NodeId layer, float input_scale,
                        std::vector<float>& scales) {
  constexpr float kLargestBiasCode = 0x1p30F;
  const std::optional<ValueId> bias = graph.optional_input(layer, 2);
  if (!bias || !graph.constant(*bias) || graph.constant(*bias)->size() != std::ssize(scales))
    return;
  const std::vector<float> biases = to_floats(*graph.constant(*bias));
  for (std::size_t i = 0; i < scales.size(); ++i) {
    const float smallest = std::abs(biases[i]) / input_scale / kLargestBiasCode;
    if (std::isfinite(smallest)) scales[i] = std::max(scales[i], smallest);
  }
}

}  // namespace

void fold_float_parameters(Graph& graph) {
  std::vector<bool> folds(graph.value_limit());
  const auto is_fixed = [&](ValueId value) {
    return graph.constant(value) || folds[index_of(value)];
  };
  std::vector<NodeId> targets;
  for (const NodeId id : graph.nodes()) {
    const Node& node = graph.node(id);
    folds[index_of(graph.output(id))] =
        !is<Dequantize, Composite>(node.op) && std::ranges::all_of(node.inputs, is_fixed);
    if (!has_weights(node.op) && !is<Clip, Pad, Reduce, BatchNorm, Normalize>(node.op)) continue;
    for (const ValueId parameter : std::span(node.inputs).subspan(1))
      if (folds[index_of(parameter)]) targets.push_back(*graph.producer(parameter));
  }
  passes::fold(graph, targets, "fold_float_parameters");
}

std::int64_t filter_axis(const Graph& graph, NodeId layer) {
  const WeightLayout layout(graph, layer);
  // Where each group of a ConvTranspose has one channel, axis 0 has the groups.
  return layout.filters_first || (layout.groups > 1 && layout.groups == layout.channels) ? 0 : 1;
}

WeightCodes encode_weights(const Graph& graph, std::span<const WeightUser> users,
                           const PatchCovariance* patches) {
  constexpr float kSmallestScale = 1e-20F;  // Its product with another is still a normal float.
  const auto& [layer, input] = users.front();
  const Tensor& tensor = *graph.constant(graph.input(layer, 1));
  std::vector<float> weights = to_floats(tensor);
  const WeightLayout layout(graph, layer);
  const std::int64_t axis = filter_axis(graph, layer);
  std::vector<float> scales(tensor.shape()[axis], kSmallestScale);
  const auto for_each_weight = [&](const auto& use) {
    layout.for_each_pair([&](std::int64_t filter, std::int64_t channel, std::int64_t start) {
      float& scale = scales[scale_index(layout, axis, filter, channel)];
      for (std::int64_t i = start; i < start + layout.taps; ++i) use(weights[i], scale);
    });
  };

  const Encoding unit{is_float8(input.type) ? input.type : DType::i8};
  const auto largest_code = static_cast<float>(unit.range());
  for_each_weight([&](float weight, float& scale) {
    if (!std::isfinite(weight))
      fail("{} has the weight {}; expected finite weights", graph.describe(users.front().layer),
           weight);
    scale = std::max(scale, std::abs(weight) / largest_code);
  });
  for (const WeightUser& user : users)
    make_room_for_bias(graph, user.layer, user.input.scale, scales);

  const auto nearest_code = [&](float exact) {
    if (is_float8(unit.type)) return round_to_float8(unit.type, exact);
    return std::clamp(std::rint(exact), -largest_code, largest_code);
  };
  for_each_weight([](float& weight, float scale) { weight /= scale; });
  if (patches) patches->round(weights, nearest_code);
  std::ranges::transform(weights, weights.begin(), nearest_code);
  return {from_floats(unit.type, tensor.shape(), weights),
          from_floats(DType::f32, {std::ssize(scales)}, scales), axis};
}

std::vector<double> rounding_correction(const Graph& graph, NodeId layer,
                                        const WeightCodes& weights, std::span<const double> means) {
  const WeightLayout layout(graph, layer);
  const Op& op = graph.node(layer).op;
  double factor = is<Gemm>(op) ? std::get<Gemm>(op).alpha : 1;
  if (const auto* transposed = std::get_if<ConvTranspose>(&op))
    factor /= static_cast<double>(element_count(transposed->window.strides));

  const std::vector<float> exact = to_floats(*graph.constant(graph.input(layer, 1)));
  const std::vector<float> codes = to_floats(weights.codes);
  const std::span<const float> scales = weights.scales.values<float>();
  std::vector<double> correction(layout.filters);
  layout.for_each_pair([&](std::int64_t filter, std::int64_t channel, std::int64_t start) {
    const float scale = scales[scale_index(layout, weights.axis, filter, channel)];
    for (std::int64_t i = start; i < start + layout.taps; ++i)
      correction[filter] += factor * (exact[i] - codes[i] * scale) * means[channel];
  });
  return correction;
}

}  // namespace qfuse::quantizer
