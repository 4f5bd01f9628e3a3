#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "core/interrupt.h"
#include "graph/reference/reference.h"

// Positions are worked out in FP32, as ONNX's own cases do, since they decide which taps are read.

namespace qfuse::graph::reference {
namespace {

struct Sample {
  std::int64_t offset;
  double weight;
};
using Samples = std::vector<Sample>;

/// Every pair of a sample of `outer` and one of `inner`, which runs along an axis of `extent`.
Samples crossed(const Samples& outer, const Samples& inner, std::int64_t extent) {
  Samples pairs;
  for (const Sample& a : outer)
    for (const Sample& b : inner)
      pairs.push_back({a.offset * extent + b.offset, a.weight * b.weight});
  return pairs;
}

double keys_cubic(double distance) {
  constexpr double kA = -0.75;
  const double d = std::abs(distance);
  return d <= 1 ? ((kA + 2) * d - (kA + 3)) * d * d + 1 : ((d - 5) * d + 8) * d * kA - 4 * kA;
}

std::int64_t mirrored(std::int64_t index, std::int64_t extent, bool align_corners) {
  const std::int64_t period =
      align_corners ? std::max<std::int64_t>(2 * extent - 2, 1) : 2 * extent;
  const std::int64_t phase = (index % period + period) % period;
  return phase < extent ? phase : period - phase - (align_corners ? 0 : 1);
}

Samples samples_of_grid(const GridSample& op, float coordinate, std::int64_t extent) {
  constexpr float kFar = 1e9F;
  const auto length = static_cast<float>(extent);
  const float place = op.in_pixels       ? coordinate
                      : op.align_corners ? (coordinate + 1) / 2 * (length - 1)
                                         : ((coordinate + 1) * length - 1) / 2;
  const double x = std::isnan(place) ? -kFar : std::clamp(place, -kFar, kFar);
  Samples samples;
  const auto add = [&](double at, double weight) {
    auto index = static_cast<std::int64_t>(at);
    if (op.padding == GridSample::Padding::border)
      index = std::clamp<std::int64_t>(index, 0, extent - 1);
    if (op.padding == GridSample::Padding::reflection)
      index = mirrored(index, extent, op.align_corners);
    if (index >= 0 && index < extent) samples.push_back({index, weight});
  };
  if (op.mode == GridSample::Mode::nearest) {
    add(std::rint(x), 1);
    return samples;
  }
  const int reach = op.mode == GridSample::Mode::cubic ? 2 : 1;
  for (int step = 1 - reach; step <= reach; ++step) {
    const double at = std::floor(x) + step;
    add(at, reach == 2 ? keys_cubic(x - at) : 1 - std::abs(x - at));
  }
  return samples;
}

/// For each point along one side of a bin, the two pixels around it.
std::vector<Samples> samples_of_bin(const PoolRegions& op, float from, float to, std::int64_t bin,
                                    std::int64_t bins, std::int64_t extent) {
  const float shift = op.half_pixel ? 0.5F : 0;
  const float start = from * op.scale - shift;
  const float span = to * op.scale - shift - start;
  const float side = (op.half_pixel ? span : std::max(span, 1.0F)) / static_cast<float>(bins);
  const float wanted = op.samples > 0 ? static_cast<float>(op.samples) : std::ceil(side);
  const float count = wanted > 0 ? std::min<float>(wanted, PoolRegions::kMostSamples) : 0;
  std::vector<Samples> points(static_cast<std::size_t>(count));
  for (std::size_t i = 0; i < points.size(); ++i) {
    const float place =
        start + static_cast<float>(bin) * side + (static_cast<float>(i) + 0.5F) * side / count;
    if (!(place >= -1 && place <= static_cast<float>(extent))) continue;
    const double x = std::clamp<double>(place, 0, static_cast<double>(extent - 1));
    const auto low = static_cast<std::int64_t>(x);
    const double share = x - static_cast<double>(low);
    points[i] = {{low, 1 - share}, {std::min(low + 1, extent - 1), share}};
  }
  return points;
}

/// ONNX takes the maximum over the weighted pixels, and not over the interpolated points.
double pool_bin(const std::vector<Samples>& points, const float* plane, bool takes_maximum) {
  if (points.empty()) return 0;
  double sum = 0;
  double largest = -HUGE_VAL;
  for (const Samples& point : points) {
    if (point.empty()) largest = std::max(largest, 0.0);
    for (const auto& [offset, weight] : point) {
      sum += weight * plane[offset];
      largest = std::fmax(largest, weight * plane[offset]);
    }
  }
  return takes_maximum ? largest : sum / static_cast<double>(points.size());
}

float intersection_over_union(std::span<const float> a, std::span<const float> b) {
  float shared = 1;
  float area_a = 1;
  float area_b = 1;
  for (const std::size_t axis : {0, 1}) {
    const auto [low_a, high_a] = std::minmax(a[axis], a[axis + 2]);
    const auto [low_b, high_b] = std::minmax(b[axis], b[axis + 2]);
    shared *= std::max(std::min(high_a, high_b) - std::max(low_a, low_b), 0.0F);
    area_a *= high_a - low_a;
    area_b *= high_b - low_b;
  }
  return shared > 0 ? shared / (area_a + area_b - shared) : 0;
}

}  // namespace

Tensor sample_grid(const GridSample& op, const Tensor& x, const Tensor& grid, const Shape& shape) {
  const std::int64_t rank = grid.shape().back();
  const std::int64_t plane = count_after(x.shape(), 1);
  const std::int64_t pixels = count_after(shape, 1);
  Tensor result(DType::f32, shape);
  for (std::int64_t point = 0; point < shape[0] * pixels; ++point) {
    poll_interrupt();
    Samples samples{{0, 1}};
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      const std::int64_t extent = x.shape()[axis + 2];
      const float coordinate = grid.values<float>()[(point + 1) * rank - 1 - axis];
      samples = crossed(samples, samples_of_grid(op, coordinate, extent), extent);
    }
    for (std::int64_t channel = 0; channel < shape[1]; ++channel) {
      const std::int64_t map = point / pixels * shape[1] + channel;
      double sum = 0;
      for (const auto& [offset, weight] : samples)
        sum += weight * x.values<float>()[map * plane + offset];
      result.values<float>()[map * pixels + point % pixels] = static_cast<float>(sum);
    }
  }
  return result;
}

Tensor pool_regions(const PoolRegions& op, const Tensor& x, const Tensor& regions,
                    const Shape& shape) {
  const std::int64_t height = x.shape()[3];
  const std::int64_t width = x.shape()[4];
  const std::int64_t bins = count_after(shape, 1);
  Tensor result(DType::f32, shape);
  for (std::int64_t bin = 0; bin < bins; ++bin) {
    poll_interrupt();
    const auto box = regions.values<float>().subspan(bin / (op.height * op.width) * 5);
    const auto columns = samples_of_bin(op, box[0], box[2], bin % op.width, op.width, width);
    std::vector<Samples> points;
    for (const Samples& row :
         samples_of_bin(op, box[1], box[3], bin / op.width % op.height, op.height, height))
      for (const Samples& column : columns) points.push_back(crossed(row, column, width));
    for (std::int64_t channel = 0; channel < shape[1]; ++channel) {
      const std::int64_t map = channel * x.shape()[2] + std::lround(box[4]);
      result.values<float>()[channel * bins + bin] = static_cast<float>(
          pool_bin(points, &x.values<float>()[map * height * width], op.takes_maximum));
    }
  }
  return result;
}

Tensor suppress(const Tensor& scores, const Tensor& boxes, float overlap, std::int64_t limit) {
  const std::int64_t length = scores.shape()[2];
  std::vector<std::int64_t> all;
  for (std::int64_t first = 0; first < scores.size(); first += length) {
    const auto score = scores.values<float>().subspan(first, length);
    const auto box = [&](std::int64_t i) { return boxes.values<float>().subspan((first + i) * 4); };
    std::vector<std::int64_t> candidates;
    for (std::int64_t i = 0; i < length; ++i)
      if (!std::isnan(score[i])) candidates.push_back(i);
    std::ranges::stable_sort(candidates, std::greater{}, [&](std::int64_t i) { return score[i]; });

    std::vector<std::int64_t> kept;
    for (const std::int64_t i : candidates) {
      if (std::ssize(kept) == limit) break;
      poll_interrupt();
      const auto hides = [&](std::int64_t k) {
        return intersection_over_union(box(k), box(i)) > overlap;
      };
      if (std::ranges::none_of(kept, hides)) kept.push_back(i);
    }
    kept.resize(limit, -1);
    all.insert(all.end(), kept.begin(), kept.end());
  }
  return from_integers(DType::i64, {scores.shape()[0], scores.shape()[1], limit}, all);
}

}  // namespace qfuse::graph::reference
