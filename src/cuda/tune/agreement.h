#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "plan/ir/layer.h"

// When two kernels for one layer count as giving the same results.

namespace qfuse::cuda {

enum class Leeway : std::uint8_t {
  none,   ///< Sums of codes are exact.
  noise,  ///< Sums of floats in another order move each element by a step and a little noise.
  /// That noise may also cross a step or a narrow bend of the epilogue. A few elements then take
  /// another of the values that the output has.
  steps,
  /// Or come near a pole, after which a few elements are anything.
  poles,
};

Leeway leeway_of(const plan::Layer& layer);

/// How `actual` differs by more than the leeway, if it does.
std::optional<std::string> find_difference(std::span<const double> actual,
                                           std::span<const double> expected, DType type,
                                           Leeway leeway);

}  // namespace qfuse::cuda
