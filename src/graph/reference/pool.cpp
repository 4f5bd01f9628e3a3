#include <algorithm>
#include <cmath>
#include <limits>

#include "core/interrupt.h"
#include "graph/reference/reference.h"
#include "graph/reference/taps.h"

namespace qfuse::graph::reference {
namespace {

// Bounds the table of taps.
constexpr std::int64_t kWindowsPerBlock = 4096;

float reduce(const float* channel, const Taps& taps, std::int64_t pixel, Reduction reduction) {
  float largest = -std::numeric_limits<float>::infinity();
  double sum = 0;
  double count = 0;
  for (std::int64_t tap = 0; tap < taps.per_window(); ++tap) {
    const std::int64_t offset = taps.offset(pixel, tap);
    if (offset >= 0) {
      largest = std::max(largest, channel[offset]);
      sum += channel[offset];
      ++count;
    } else if (offset == Taps::kPadding && reduction == Reduction::mean_with_padding) {
      ++count;
    }
  }
  return reduction == Reduction::max ? largest : static_cast<float>(sum / count);
}

std::int64_t first_maximum(const float* channel, const Taps& taps) {
  std::int64_t best = -1;
  for (std::int64_t tap = 0; tap < taps.per_window(); ++tap) {
    const std::int64_t offset = taps.offset(0, tap);
    if (offset < 0) continue;
    if (best < 0 || channel[offset] > channel[best] ||
        (std::isnan(channel[best]) && !std::isnan(channel[offset])))
      best = offset;
  }
  return best;
}

}  // namespace

Tensor locate_maxima(const Tensor& x, const Window& window, bool column_major, const Shape& shape) {
  const std::int64_t input_pixels = volume(window, &WindowAxis::input);
  const std::int64_t output_pixels = volume(window, &WindowAxis::output);
  Tensor result(DType::i64, shape);
  for (std::int64_t pixel = 0; pixel < output_pixels; ++pixel) {
    const Taps taps(window, pixel, 1);
    for (std::int64_t channel = 0; channel < shape[0] * shape[1]; ++channel) {
      const std::int64_t start = channel * input_pixels;
      const std::int64_t best = first_maximum(x.values<float>().data() + start, taps);
      result.values<std::int64_t>()[channel * output_pixels + pixel] =
          start + (column_major ? column_major_offset(window, best) : best);
    }
  }
  return result;
}

Tensor pool(const Tensor& x, const Window& window, Reduction reduction, const Shape& shape) {
  const std::int64_t input_pixels = volume(window, &WindowAxis::input);
  const std::int64_t output_pixels = volume(window, &WindowAxis::output);
  Tensor result(DType::f32, shape);
  const float* input = x.values<float>().data();
  float* output = result.values<float>().data();
  for (std::int64_t first = 0; first < output_pixels; first += kWindowsPerBlock) {
    const std::int64_t pixels = std::min(kWindowsPerBlock, output_pixels - first);
    const Taps taps(window, first, pixels);
    poll_interrupt();
    for (std::int64_t channel = 0; channel < shape[0] * shape[1]; ++channel)
      for (std::int64_t pixel = 0; pixel < pixels; ++pixel)
        output[channel * output_pixels + first + pixel] =
            reduce(input + channel * input_pixels, taps, pixel, reduction);
  }
  return result;
}

}  // namespace qfuse::graph::reference
