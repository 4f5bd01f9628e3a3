#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

namespace qfuse::quantizer {

/// From the largest magnitude of each sample: the largest that is no outlier. Outliers lie far
/// above the rest and are at most a fifth of the samples, or one of three. Zeros do not count.
inline float ordinary_peak(std::vector<float> peaks) {
  constexpr float kGap = 4;        // to the next sample
  constexpr float kDistance = 16;  // to those that cannot be outliers
  std::erase(peaks, 0.0F);
  if (peaks.empty()) return 0;
  std::ranges::sort(peaks, std::greater{});
  const std::size_t most = peaks.size() < 3 ? 0 : std::max<std::size_t>(peaks.size() / 5, 1);
  for (std::size_t i = most; i > 0; --i)
    if (peaks[i - 1] > kGap * peaks[i] || peaks[i - 1] > kDistance * peaks[most]) return peaks[i];
  return peaks.front();
}

}  // namespace qfuse::quantizer
