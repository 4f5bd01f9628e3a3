#include "graph/window.h"

#include <algorithm>
#include <string_view>

#include "core/error.h"
#include "core/math.h"
#include "graph/infer.h"

namespace qfuse::graph {
namespace {

// Far above any real model, and low enough that products of attributes cannot overflow.
constexpr std::int64_t kLargestAttribute = std::int64_t{1} << 24;

std::size_t spatial_rank(const Shape& input) {
  if (input.size() < 3 || input.size() > 5)
    fail("its input has shape {}; expected batch, channels and one to three spatial axes",
         to_string(input));
  return input.size() - 2;
}

/// `lowest` is also each attribute's default.
std::vector<std::int64_t> checked(std::string_view name, std::vector<std::int64_t> values,
                                  std::size_t count, std::int64_t lowest) {
  if (values.empty()) values.assign(count, lowest);
  const auto [smallest, largest] = std::ranges::minmax(values);
  if (values.size() != count || smallest < lowest || largest > kLargestAttribute)
    fail("{} is {}; expected {} values from {} to {}", name, list_text(values), count, lowest,
         kLargestAttribute);
  return values;
}

std::int64_t reach(const WindowAxis& axis) { return (axis.kernel - 1) * axis.dilation + 1; }

void apply_auto_pad(WindowAxis& axis, AutoPad mode) {
  if (mode == AutoPad::none) return;
  const std::int64_t covered = (ceil_div(axis.input, axis.stride) - 1) * axis.stride + reach(axis);
  const std::int64_t total =
      mode == AutoPad::valid ? 0 : std::max<std::int64_t>(covered - axis.input, 0);
  axis.pad_before = mode == AutoPad::same_lower ? total - total / 2 : total / 2;
  axis.pad_after = total - axis.pad_before;
}

std::int64_t output_length(const WindowAxis& axis, bool ceil_mode) {
  const std::int64_t padded = axis.pad_before + axis.input + axis.pad_after;
  const std::int64_t travel = padded - reach(axis) + (ceil_mode ? axis.stride - 1 : 0);
  if (travel < 0)
    fail("its window spans {} elements, but the padded input has only {}", reach(axis), padded);
  const std::int64_t last = travel / axis.stride;
  // Rounding up adds no window that would start beyond the input.
  return ceil_mode && last * axis.stride >= axis.pad_before + axis.input ? last : last + 1;
}

WindowAttributes with_kernel_of(const Shape& weights, WindowAttributes attributes,
                                const Shape& input) {
  if (weights.size() != spatial_rank(input) + 2)
    fail("its input has shape {}, but its weights, {}, expect rank {}", to_string(input),
         to_string(weights), weights.size());
  const std::vector<std::int64_t> kernel(weights.begin() + 2, weights.end());
  if (!attributes.kernel.empty() && attributes.kernel != kernel)
    fail("kernel_shape is {}, but its weights have shape {}", list_text(attributes.kernel),
         to_string(weights));
  attributes.kernel = kernel;
  return attributes;
}

/// With the extents left at 1.
Window stated_window(const WindowAttributes& attributes, std::size_t rank) {
  if (attributes.kernel.empty()) fail("kernel_shape is missing");
  const auto kernel = checked("kernel_shape", attributes.kernel, rank, 1);
  const auto strides = checked("strides", attributes.strides, rank, 1);
  const auto dilations = checked("dilations", attributes.dilations, rank, 1);
  const auto pads = checked("pads", attributes.pads, 2 * rank, 0);
  Window window;
  for (std::size_t i = 0; i < rank; ++i)
    window.push_back({.kernel = kernel[i],
                      .stride = strides[i],
                      .dilation = dilations[i],
                      .pad_before = pads[i],
                      .pad_after = pads[rank + i]});
  return window;
}

/// Empty if the pads decide them. Some exporters list the batch and the channels too.
std::vector<std::int64_t> stated_extents(const ConvTranspose& conv, std::size_t rank) {
  std::vector<std::int64_t> extents = conv.output_shape;
  if (extents.size() == rank + 2) extents.erase(extents.begin(), extents.begin() + 2);
  return extents.empty() ? extents : checked("output_shape", extents, rank, 1);
}

void crop_by(WindowAxis& axis, std::int64_t excess, AutoPad mode) {
  const std::int64_t total = std::max<std::int64_t>(excess, 0);
  axis.pad_before = mode == AutoPad::same_upper ? total / 2 : total - total / 2;
  axis.pad_after = total - axis.pad_before;
}

}  // namespace

bool has_empty_window(const WindowAxis& axis) {
  if ((axis.output - 1) * axis.stride >= axis.pad_before + axis.input) return true;
  if (axis.pad_before >= reach(axis)) return true;
  if (axis.dilation <= axis.input) return false;
  // Taps lie so far apart that they can straddle the input.
  for (std::int64_t o = 0; o < axis.output && o * axis.stride < axis.pad_before; ++o) {
    const std::int64_t before = axis.pad_before - o * axis.stride;
    if (round_up(before, axis.dilation) - before >= axis.input) return true;
  }
  return false;
}

Window resolve_window(const WindowAttributes& attributes, const Shape& input) {
  Window window = stated_window(attributes, spatial_rank(input));
  for (std::size_t i = 0; i < window.size(); ++i) {
    WindowAxis& axis = window[i];
    axis.input = input[i + 2];
    apply_auto_pad(axis, attributes.auto_pad);
    axis.output = output_length(axis, attributes.ceil_mode);
  }
  return window;
}

Window resolve_window(const Conv& conv, const Shape& input, const Shape& weights) {
  return resolve_window(with_kernel_of(weights, conv.window, input), input);
}

Window resolve_window(const ConvTranspose& conv, const Shape& input, const Shape& weights) {
  const std::size_t rank = spatial_rank(input);
  Window window = stated_window(with_kernel_of(weights, conv.window, input), rank);
  const auto output_padding = checked("output_padding", conv.output_padding, rank, 0);
  const std::vector<std::int64_t> extents = stated_extents(conv, rank);
  const AutoPad mode = conv.window.auto_pad;
  for (std::size_t i = 0; i < rank; ++i) {
    WindowAxis& axis = window[i];
    axis.output = input[i + 2];
    const std::int64_t strided = element_count({axis.output, axis.stride});
    const std::int64_t uncropped = strided - axis.stride + reach(axis) + output_padding[i];
    if (!extents.empty())
      crop_by(axis, uncropped - extents[i], mode);
    else if (mode != AutoPad::none)
      crop_by(axis, mode == AutoPad::valid ? 0 : uncropped - strided, mode);
    axis.input = extents.empty() ? uncropped - axis.pad_before - axis.pad_after : extents[i];
    if (axis.input < 1)
      fail("its pads take {} elements from a result that has only {}",
           axis.pad_before + axis.pad_after, uncropped);
  }
  return window;
}

Window global_window(const Shape& input) {
  Window window(spatial_rank(input));
  for (std::size_t i = 0; i < window.size(); ++i) window[i].input = window[i].kernel = input[i + 2];
  return window;
}

Window window_of(const Graph& graph, NodeId node) {
  const Op& op = graph.node(node).op;
  const Shape& input = graph.shape(graph.input(node, 0));
  if (const auto* conv = std::get_if<Conv>(&op))
    return resolve_window(*conv, input, graph.shape(graph.input(node, 1)));
  if (const auto* conv = std::get_if<ConvTranspose>(&op))
    return resolve_window(*conv, input, graph.shape(graph.input(node, 1)));
  if (const auto* pool = std::get_if<MaxPool>(&op)) return resolve_window(pool->window, input);
  if (const auto* pool = std::get_if<AveragePool>(&op)) return resolve_window(pool->window, input);
  ensure(is<GlobalAveragePool, GlobalMaxPool, ReduceMean>(op), "the node has no window");
  return global_window(input);
}

}  // namespace qfuse::graph
