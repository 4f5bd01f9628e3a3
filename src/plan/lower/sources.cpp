#include "plan/lower/sources.h"

#include <algorithm>
#include <cmath>

namespace qfuse::plan {
namespace {

using graph::Pad;
using graph::PadAxis;
using graph::Resize;
using graph::ResizeAxis;

std::int64_t modulo(std::int64_t value, std::int64_t period) {
  return (value % period + period) % period;
}

/// Where in the input index `i` of the result lies.
double coordinate(Resize::Coordinates mode, const ResizeAxis& axis, double i) {
  const auto input = static_cast<double>(axis.input);
  const auto output = static_cast<double>(axis.output);
  const double centred = (i + 0.5) / axis.scale - 0.5;
  switch (mode) {
    case Resize::Coordinates::half_pixel: return centred;
    case Resize::Coordinates::half_pixel_symmetric:
      return centred + (input - output / axis.scale) / 2;
    case Resize::Coordinates::pytorch_half_pixel: return output > 1 ? centred : 0;
    case Resize::Coordinates::align_corners: return output > 1 ? i * (input - 1) / (output - 1) : 0;
    case Resize::Coordinates::asymmetric: return i / axis.scale;
    case Resize::Coordinates::tf_half_pixel_for_nn: return centred + 0.5;
    case Resize::Coordinates::tf_crop_and_resize: break;
  }
  const double along = output > 1 ? i / (output - 1) : 0.5;
  return std::lerp(axis.region_start, axis.region_end, along) * (input - 1);
}

double nearest(Resize::Rounding rounding, double x) {
  // Scales are floats, so 3 / 0.6 must count as 5, and an inexact ratio must not break a tie.
  x = static_cast<float>(x + 1) - 1.0;
  switch (rounding) {
    case Resize::Rounding::round_prefer_floor: return std::ceil(x - 0.5);
    case Resize::Rounding::round_prefer_ceil: return std::floor(x + 0.5);
    case Resize::Rounding::floor: return std::floor(x);
    case Resize::Rounding::ceil: break;
  }
  return std::ceil(x);
}

double filter(const Resize& op, double distance) {
  if (op.mode == Resize::Mode::linear) return std::max(1 - distance, 0.0);
  const double a = op.cubic_coefficient;
  if (distance < 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

}  // namespace

std::optional<std::int64_t> pad_source(Pad::Mode mode, const PadAxis& axis, std::int64_t i) {
  // The modes that repeat elements see only what cropping leaves.
  const std::int64_t first = std::max<std::int64_t>(-axis.before, 0);
  const std::int64_t count = axis.input - first + std::min<std::int64_t>(axis.after, 0);
  const std::int64_t at = i - axis.before - first;
  if (at >= 0 && at < count) return first + at;
  if (mode == Pad::Mode::constant) return std::nullopt;
  if (mode == Pad::Mode::wrap) return first + modulo(at, count);
  if (mode == Pad::Mode::edge || count == 1) return at < 0 ? first : first + count - 1;
  return first + count - 1 - std::abs(modulo(at, 2 * count - 2) - (count - 1));
}

std::vector<ResizeTap> resize_taps(const Resize& op, const ResizeAxis& axis, std::int64_t i) {
  if (axis.is_unchanged()) return {{i, 1}};
  const double x = coordinate(op.coordinates, axis, static_cast<double>(i));
  const auto last = static_cast<double>(axis.input - 1);
  const auto inside = [&](double at) {
    return static_cast<std::int64_t>(std::clamp(at, 0.0, last));
  };
  if (op.coordinates == Resize::Coordinates::tf_crop_and_resize && (x < 0 || x > last)) return {};
  if (op.mode == Resize::Mode::nearest) return {{inside(nearest(op.rounding, x)), 1}};

  const double narrowing = op.antialias ? std::min(axis.scale, 1.0) : 1;
  const double reach = (op.mode == Resize::Mode::linear ? 1 : 2) / narrowing;
  std::vector<ResizeTap> taps;
  taps.reserve(static_cast<std::size_t>(std::min(2 * reach, last)) + 1);
  double total = 0;
  for (auto index = std::llround(std::ceil(x - reach)); index <= std::llround(x + reach); ++index) {
    const auto at = static_cast<double>(index);
    const double weight = filter(op, std::abs(at - x) * narrowing);
    if (weight == 0 || (op.exclude_outside && index != inside(at))) continue;
    if (taps.empty() || taps.back().index != inside(at)) taps.push_back({inside(at), 0});
    taps.back().weight += weight;
    total += weight;
  }
  for (ResizeTap& tap : taps) tap.weight /= total;
  return taps;
}

}  // namespace qfuse::plan
