#include "engine/check_input.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <vector>

#include "core/elements.h"

namespace qfuse::engine {
namespace {

constexpr std::array<std::int64_t, 5> kCellsPerAxis{1, 2, 4, 8, 16};

/// For each element of one channel, the cell that holds it when every axis is cut in `cells`.
std::vector<std::int64_t> cell_of_each_element(const Shape& shape, std::int64_t cells) {
  std::vector<std::int64_t> indices{0};
  for (std::size_t axis = 2; axis < shape.size(); ++axis) {
    const std::int64_t extent = shape[axis];
    const std::int64_t cuts = std::min(cells, extent);
    std::vector<std::int64_t> longer;
    for (const std::int64_t outer : indices)
      for (std::int64_t i = 0; i < extent; ++i) longer.push_back(outer * cuts + i * cuts / extent);
    indices = std::move(longer);
  }
  return indices;
}

}  // namespace

Tensor sample_input(DType type, const Shape& shape, std::uint64_t seed) {
  std::mt19937_64 generator(seed);
  std::normal_distribution<float> normal(0, 1 / std::sqrt(1.0F + kCellsPerAxis.size()));
  const auto draw = [&] { return normal(generator); };

  std::vector<float> values(element_count(shape));
  if (values.empty()) return {type, shape};
  std::ranges::generate(values, draw);
  for (const std::int64_t cells : kCellsPerAxis) {
    const std::vector<std::int64_t> cell_of = cell_of_each_element(shape, cells);
    std::vector<float> levels(cell_of.back() + 1);
    for (auto value = values.begin(); value != values.end();) {
      std::ranges::generate(levels, draw);
      for (const std::int64_t cell : cell_of) *value++ += levels[cell];
    }
  }

  if (is_integer_code(type)) {
    constexpr float kCodesPerDeviation = 48;
    const auto lowest = static_cast<float>(code_range(type).lowest);
    for (float& value : values)
      value = lowest + std::clamp(std::round(value * kCodesPerDeviation) + 128, 0.0F, 255.0F);
  }
  // Zero would be no divisor.
  if (type == DType::i32 || type == DType::i64)
    for (float& value : values) value = std::ceil(std::abs(value) * 2);
  if (type == DType::boolean)
    for (float& value : values) value = value > 0 ? 1 : 0;
  return from_floats(type, shape, values);
}

}  // namespace qfuse::engine
