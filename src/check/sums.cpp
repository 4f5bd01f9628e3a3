#include "check/sums.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "core/elements.h"

namespace qfuse::check {

Tensor codes_with_sums(const Tensor& codes, const Tensor& sums, const std::vector<bool>& ties) {
  const std::int64_t parts = sums.shape().back();
  const std::int64_t rows = sums.size() / parts;
  const std::int64_t pixels = codes.size() / rows;
  const auto lowest = static_cast<float>(code_range(codes.type()).lowest);
  const auto highest = static_cast<float>(code_range(codes.type()).highest);
  std::vector<float> all = to_floats(codes);
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto own = std::span(all).subspan(row * pixels, pixels);
    const auto given = sums.values<float>().subspan(row * parts, parts);
    float missing = std::reduce(given.begin(), given.end()) - std::reduce(own.begin(), own.end());
    if (std::isnan(missing)) missing = HUGE_VALF;  // A part was never written.
    const auto spread = [&](float most, bool at_ties) {
      for (std::int64_t i = 0; i < pixels && missing != 0; ++i) {
        if (at_ties != (!ties.empty() && ties[row * pixels + i])) continue;
        const float moved = std::clamp(own[i] + std::clamp(missing, -most, most), lowest, highest);
        missing -= moved - std::exchange(own[i], moved);
      }
    };
    for (const float most : {1.0F, HUGE_VALF})
      for (const bool at_ties : {true, false}) spread(most, at_ties);
  }
  return from_floats(codes.type(), codes.shape(), all);
}

Tensor sums_of(const Tensor& codes, const Shape& shape) {
  Tensor sums(DType::f32, shape);
  const std::vector<float> all = to_floats(codes);
  const std::int64_t pixels = codes.size() / (sums.size() / shape.back());
  for (std::int64_t i = 0; i < codes.size(); ++i)
    sums.values<float>()[i / pixels * shape.back()] += all[i];
  return sums;
}

}  // namespace qfuse::check
