#include <algorithm>
#include <cmath>
#include <map>

#include "graph/reference/reference.h"

// Resize, one axis at a time, in the words of ONNX's specification.

namespace qfuse::graph::reference {
namespace {

double original_coordinate(const Resize& op, const ResizeAxis& axis, std::int64_t index) {
  using enum Resize::Coordinates;
  const auto resized = static_cast<double>(index);
  const auto length_original = static_cast<double>(axis.input);
  const auto length_resized = static_cast<double>(axis.output);
  const bool is_single = axis.output == 1;
  if (op.coordinates == asymmetric) return resized / axis.scale;
  if (op.coordinates == tf_half_pixel_for_nn) return (resized + 0.5) / axis.scale;
  if (op.coordinates == align_corners)
    return is_single ? 0 : resized * (length_original - 1) / (length_resized - 1);
  if (op.coordinates == tf_crop_and_resize)
    return (length_original - 1) * std::lerp(axis.region_start, axis.region_end,
                                             is_single ? 0.5 : resized / (length_resized - 1));
  if (op.coordinates == pytorch_half_pixel && is_single) return 0;
  const double adjustment = length_resized / (length_original * axis.scale);
  const double offset =
      op.coordinates == half_pixel_symmetric ? length_original / 2 * (1 - adjustment) : 0;
  return offset + (resized + 0.5) / axis.scale - 0.5;
}

bool is_extrapolated(const Resize& op, const ResizeAxis& axis, double x) {
  return op.coordinates == Resize::Coordinates::tf_crop_and_resize &&
         (x < 0 || x > static_cast<double>(axis.input - 1));
}

std::int64_t nearest_index(const Resize& op, const ResizeAxis& axis, double x) {
  using enum Resize::Rounding;
  // A scale is a float, so a coordinate means no more than a float does. The 1 keeps that
  // precision absolute near zero.
  const double shifted = static_cast<float>(x + 1);
  const double fraction = shifted - std::floor(shifted);
  const bool goes_up = op.rounding == ceil                 ? fraction > 0
                       : op.rounding == round_prefer_floor ? fraction > 0.5
                       : op.rounding == round_prefer_ceil  ? fraction >= 0.5
                                                           : false;
  return std::clamp<std::int64_t>(std::llround(std::floor(shifted)) - (goes_up ? 0 : 1), 0,
                                  axis.input - 1);
}

/// The triangle, or the cubic of Keys.
double kernel_at(const Resize& op, double distance) {
  const double d = std::abs(distance);
  const double a = op.cubic_coefficient;
  if (op.mode == Resize::Mode::linear) return d < 1 ? 1 - d : 0;
  if (d == 1 || d >= 2) return 0;
  return d < 1 ? (a + 2) * d * d * d - (a + 3) * d * d + 1
               : a * (d * d * d - 5 * d * d + 8 * d - 4);
}

/// By index of the input. Neighbours beyond an edge repeat it, unless they are excluded.
std::map<std::int64_t, double> weights_around(const Resize& op, const ResizeAxis& axis, double x) {
  const double stretch = op.antialias && axis.scale < 1 ? axis.scale : 1;
  const std::int64_t radius = std::llround(std::ceil(2 / stretch)) + 1;
  std::map<std::int64_t, double> weights;
  double sum = 0;
  for (std::int64_t at = std::llround(x) - radius; at <= std::llround(x) + radius; ++at) {
    const double weight = kernel_at(op, (static_cast<double>(at) - x) * stretch);
    if (weight == 0 || (op.exclude_outside && (at < 0 || at >= axis.input))) continue;
    weights[std::clamp<std::int64_t>(at, 0, axis.input - 1)] += weight;
    sum += weight;
  }
  for (auto& [at, weight] : weights) weight /= sum;
  return weights;
}

Tensor interpolate(const Resize& op, const Tensor& x, std::size_t number, const ResizeAxis& axis) {
  std::vector<std::map<std::int64_t, double>> weights(axis.output);
  for (std::int64_t i = 0; i < axis.output; ++i)
    if (const double at = original_coordinate(op, axis, i); !is_extrapolated(op, axis, at))
      weights[i] = weights_around(op, axis, at);
  return map_lines(x, number, axis.output, DType::f64, [&](const Line& line) {
    Line result;
    for (const auto& terms : weights) {
      result.push_back(terms.empty() ? op.extrapolation : -0.0);
      for (const auto& [index, weight] : terms) result.back() += line[index] * weight;
    }
    return result;
  });
}

Tensor pick_nearest(const Resize& op, const Tensor& x, std::size_t number, const ResizeAxis& axis) {
  const auto source = [&](std::int64_t i) -> std::optional<std::int64_t> {
    const double at = original_coordinate(op, axis, i);
    if (is_extrapolated(op, axis, at)) return std::nullopt;
    return nearest_index(op, axis, at);
  };
  return pick(x, number, axis.output, source, from_doubles(x.type(), {}, {op.extrapolation}));
}

}  // namespace

Tensor resize(const Resize& op, Tensor x, const std::vector<ResizeAxis>& axes) {
  const DType type = x.type();
  for (std::size_t number = 0; number < axes.size(); ++number)
    if (!axes[number].is_unchanged())
      x = (op.mode == Resize::Mode::nearest ? pick_nearest : interpolate)(op, x, number,
                                                                          axes[number]);
  return converted(x, type);
}

}  // namespace qfuse::graph::reference
