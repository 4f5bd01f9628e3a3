#include <algorithm>
#include <cstdlib>
#include <limits>

#include "core/elements.h"
#include "core/format.h"
#include "core/hash.h"
#include "plan/lower/frame.h"
#include "plan/lower/head.h"

namespace qfuse::plan {
namespace {

using graph::NodeId;
using graph::ValueId;

/// How a node's weights lie in the graph.
struct WeightLayout {
  std::size_t filter_axis = 0;  ///< 1 for a K x N matrix or a ConvTranspose.
  std::int64_t filters = 1;
  std::int64_t channels = 1;  ///< Per group.
  Spatial kernel{1, 1, 1};
  std::int64_t stacked_groups = 1;  ///< Those that lie along axis 0, apart from the filter axis.

  Shape packed_shape() const { return {filters, kernel[0], kernel[1], kernel[2], channels}; }
  std::string name() const {
    return formatted("{} {} {}", filter_axis, stacked_groups, to_string(packed_shape()));
  }
};

template <class Element>
Tensor pack_as(const Tensor& weights, const WeightLayout& layout) {
  const std::int64_t taps = volume(layout.kernel);
  const std::int64_t filter_stride = layout.filter_axis == 0 ? layout.channels * taps : taps;
  const std::int64_t listed = layout.filters / layout.stacked_groups;
  const std::int64_t channel_stride = layout.filter_axis == 0 ? taps : listed * taps;
  Tensor packed(weights.type(), layout.packed_shape());
  Element* out = packed.values<Element>().data();
  for (std::int64_t filter = 0; filter < layout.filters; ++filter) {
    const Element* in = weights.values<Element>().data() + filter % listed * filter_stride +
                        filter / listed * layout.channels * channel_stride;
    for (std::int64_t tap = 0; tap < taps; ++tap)
      for (std::int64_t channel = 0; channel < layout.channels; ++channel)
        *out++ = in[channel * channel_stride + tap];
  }
  return packed;
}

/// In the order of Convolution::weights. May share its elements with `weights`.
Tensor pack(const Tensor& weights, const WeightLayout& layout) {
  if (layout.filter_axis == 0 && volume(layout.kernel) == 1)
    return weights.reshaped(layout.packed_shape());
  switch (size_of(weights.type())) {
    case 1: return pack_as<std::uint8_t>(weights, layout);
    case 2: return pack_as<std::uint16_t>(weights, layout);
    default: return pack_as<float>(weights, layout);
  }
}

/// Converts too, unless the weights have that type.
Tensor pack(const Tensor& weights, const WeightLayout& layout, DType type, WeightCache* cache) {
  return derived(cache, weights, formatted("{} {}", to_string(type), layout.name()), [&] {
    return pack(
        weights.type() == type ? weights : from_floats(type, weights.shape(), to_floats(weights)),
        layout);
  });
}

/// Calls `use` with the filter and the value, less its zero point, of each code of packed weights.
template <class Use>
void for_each_weight(const Tensor& codes, const std::vector<std::int32_t>& zero_points, Use use) {
  const std::int64_t filters = codes.shape().front();
  const std::int64_t per_filter = codes.size() / filters;
  const bool is_signed = codes.type() == DType::i8;
  const std::uint8_t* next = codes.values<std::uint8_t>().data();
  for (std::int64_t filter = 0; filter < filters; ++filter)
    for (std::int64_t i = 0; i < per_filter; ++i, ++next)
      use(filter, (is_signed ? static_cast<std::int8_t>(*next) : *next) - zero_points[filter]);
}

bool sum_can_overflow(const Tensor& codes, const std::vector<std::int32_t>& zero_points,
                      const graph::Quantization& input) {
  const auto [lowest, highest] = code_range(input.code_type);
  const auto [least_zero, most_zero] = std::ranges::minmax(input.zero_points);
  const std::int64_t limit =
      std::numeric_limits<std::int32_t>::max() / std::max(most_zero - lowest, highest - least_zero);
  if (codes.size() / std::ssize(zero_points) * 255 <= limit) return false;

  std::vector<std::int64_t> magnitudes(zero_points.size());
  for_each_weight(codes, zero_points,
                  [&](std::int64_t filter, int weight) { magnitudes[filter] += std::abs(weight); });
  return std::ranges::max(magnitudes) > limit;
}

/// The codes less their zero points, or no elements unless all those fit int8.
Tensor centred(const Tensor& codes, const std::vector<std::int32_t>& zero_points) {
  Tensor differences(DType::i8, codes.shape());
  std::int8_t* next = differences.values<std::int8_t>().data();
  bool fits = true;
  for_each_weight(codes, zero_points, [&](std::int64_t, int weight) {
    *next = static_cast<std::int8_t>(weight);
    fits = fits && *next == weight;
    ++next;
  });
  return fits ? differences : Tensor{};
}

/// The fast kernels take i8 weights without zero points, so those are folded in where they fit.
/// `conv` has the packed codes of `stored`.
void fold_zero_points(Convolution& conv, const Tensor& stored, const WeightLayout& layout,
                      const std::vector<std::int32_t>& zero_points, WeightCache* cache) {
  const bool symmetric = std::ranges::count(zero_points, 0) == std::ssize(zero_points);
  if (symmetric && stored.type() != DType::u8) return;
  const std::string recipe = fingerprint(std::as_bytes(std::span(zero_points))) + layout.name();
  const Tensor folded =
      derived(cache, stored, recipe, [&] { return centred(conv.weights, zero_points); });
  if (folded.size() > 0)
    conv.weights = folded;
  else if (!symmetric)
    conv.weight_zero_points = zero_points;
}

struct Obstacle {
  std::string reason;
  std::string remedy;
};

/// Makes the parameters, where they have an axis, one for each filter. False if they differ within
/// one. A ConvTranspose's groups share those of axis 1; if it is depthwise, axis 0 has the groups.
bool spread_over_filters(graph::Quantization& weights, const WeightLayout& layout) {
  if (!weights.axis) return true;
  const bool lists_groups = layout.filter_axis == 1 && *weights.axis == 0 && layout.channels == 1;
  if (*weights.axis != layout.filter_axis && !lists_groups) return false;
  if (std::ssize(weights.scales) == layout.filters) return true;
  const graph::Quantization listed = weights;
  const std::int64_t count = std::ssize(listed.scales);
  weights.scales.clear();
  weights.zero_points.clear();
  for (std::int64_t filter = 0; filter < layout.filters; ++filter) {
    const std::int64_t index = lists_groups ? filter / (layout.filters / count) : filter % count;
    weights.scales.push_back(listed.scales[index]);
    weights.zero_points.push_back(listed.zero_points[index]);
  }
  return true;
}

/// As stored_form(), and also with a scale for each channel where a filter reads only one.
Stored stored_input(const graph::Graph& graph, const Head& head) {
  const std::optional<NodeId> dequantize = graph.producer<graph::Dequantize>(head.input);
  const auto& conv = std::get<Convolution>(head.operation);
  if (dequantize && conv.groups > 1 && conv.groups == head.input_frame.channels)
    if (graph::Quantization parameters = simplest_quantization(graph, *dequantize);
        parameters.axis == 1)
      return {graph.input(*dequantize, 0), std::move(parameters)};
  return stored_form(graph, head.input);
}

/// Puts the convolution on codes, or says what prevents that.
std::optional<Obstacle> use_codes(const graph::Graph& graph, NodeId node,
                                  const WeightLayout& layout, WeightCache* cache, Head& head) {
  const Stored input = stored_input(graph, head);
  if (!input.quantization && graph.producer<graph::Dequantize>(head.input))
    return Obstacle{formatted("its input '{}' has more than one scale", graph.name(head.input)),
                    "use one scale per tensor, or before a depthwise convolution one per channel"};
  if (!input.quantization)
    return Obstacle{formatted("its input '{}' is not quantized", graph.name(head.input)),
                    "put a QuantizeLinear and a DequantizeLinear right before it"};

  const std::optional<NodeId> dequantize = graph.producer<graph::Dequantize>(graph.input(node, 1));
  if (!dequantize)
    return Obstacle{"its weights are not quantized",
                    "put a QuantizeLinear and a DequantizeLinear on the weights"};
  graph::Quantization weights = simplest_quantization(graph, *dequantize);
  if (!spread_over_filters(weights, layout))
    return Obstacle{
        formatted("its weights have scales along axis {}, which is summed over", *weights.axis),
        formatted("quantize the weights per tensor, or along axis {}", layout.filter_axis)};

  const DType type = input.quantization->code_type;
  if (weights.code_type != type && (is_float8(type) || is_float8(weights.code_type)))
    return Obstacle{formatted("its input is {}, but its weights are {}", to_string(type),
                              to_string(weights.code_type)),
                    "quantize both to one type"};

  const Tensor stored = constant_value(graph, graph.input(*dequantize, 0));
  const Tensor codes = pack(stored, layout, stored.type(), cache);
  weights.zero_points.resize(layout.filters, weights.zero_points.front());
  if (!is_float8(type) && sum_can_overflow(codes, weights.zero_points, *input.quantization))
    return Obstacle{
        formatted("a sum of its {} products could overflow INT32", codes.size() / layout.filters),
        "split it along its input channels and add the parts"};

  Convolution conv = std::get<Convolution>(head.operation);
  conv.operand_type = type;
  conv.weights = codes;
  fold_zero_points(conv, stored, layout, weights.zero_points, cache);
  const std::vector<std::int32_t>& zero_points = input.quantization->zero_points;
  if (std::ranges::count(zero_points, zero_points.front()) == std::ssize(zero_points))
    conv.input_zero_point = zero_points.front();
  else if (takes_channel_zero_points(conv) && !head.is_transposed)
    conv.channel_zero_points = zero_points;
  else
    return Obstacle{
        formatted("its input '{}' has a zero point for each channel, which needs a Conv "
                  "with one filter for each channel and at most {} taps",
                  graph.name(head.input), kMostExactTaps),
        "give all channels the same zero point"};

  head.operation = std::move(conv);
  head.input = input.value;
  const std::vector<float>& input_scales = input.quantization->scales;
  const std::int64_t filters_per_scale = layout.filters / std::ssize(input_scales);
  head.from_source.scale.resize(layout.filters);
  for (std::int64_t filter = 0; filter < layout.filters; ++filter)
    head.from_source.scale[filter] = double{weights.scales[filter % weights.scales.size()]} *
                                     input_scales[filter / filters_per_scale];
  return std::nullopt;
}

void use_floats(const graph::Graph& graph, NodeId node, const WeightLayout& layout, DType type,
                bool tf32, WeightCache* cache, Head& head) {
  auto& conv = std::get<Convolution>(head.operation);
  conv.operand_type = type;
  conv.allow_tf32 = tf32 && type == DType::f32;
  conv.weights = pack(constant_value(graph, graph.input(node, 1)), layout, type, cache);
}

}  // namespace

Head convolution_head(const graph::Graph& graph, NodeId node, DType float_type, bool tf32,
                      graph::Remarks& why_float, WeightCache* cache) {
  const graph::Op& op = graph.node(node).op;
  const auto* gemm = std::get_if<graph::Gemm>(&op);
  const Shape& weight_shape = graph.shape(graph.input(node, 1));
  Head head{.input = graph.input(node, 0)};
  const Shape& input_shape = graph.shape(head.input);

  Convolution conv;
  WeightLayout layout;
  if (const auto* attributes = std::get_if<graph::Conv>(&op)) {
    conv.window = lower_window(graph::window_of(graph, node));
    conv.groups = attributes->groups;
    layout = {0, weight_shape[0], weight_shape[1], conv.window.kernel};
    head.input_frame = frame_of(input_shape);
  } else if (const auto* transposed = std::get_if<graph::ConvTranspose>(&op)) {
    conv.window = lower_window(graph::window_of(graph, node));
    conv.groups = transposed->groups;
    layout = {1, weight_shape[1] * conv.groups, weight_shape[0] / conv.groups, conv.window.kernel,
              conv.groups};
    head.input_frame = frame_of(input_shape);
    head.is_transposed = true;
  } else {
    const std::size_t filter_axis = gemm && gemm->transpose_b ? 0 : 1;
    layout = {filter_axis, weight_shape[filter_axis], weight_shape[1 - filter_axis]};
    head.input_frame = {element_count(input_shape) / layout.channels, layout.channels};
  }
  if (const std::optional<ValueId> bias = graph.optional_input(node, 2); bias && !gemm)
    head.from_source.bias = constant_numbers(graph, *bias);
  head.output_frame = {head.input_frame.batch, layout.filters,
                       head.is_transposed ? conv.window.input : conv.window.output};
  head.operation = conv;

  if (const std::optional<Obstacle> obstacle = use_codes(graph, node, layout, cache, head)) {
    why_float.missed(
        {{graph.node(node).name},
         formatted("{} runs in floating point: {}", graph.describe(node), obstacle->reason),
         obstacle->remedy});
    use_floats(graph, node, layout, float_type, tf32, cache, head);
  }
  if (gemm)
    for (double& scale : head.from_source.scale) scale *= gemm->alpha;
  return head;
}

}  // namespace qfuse::plan
