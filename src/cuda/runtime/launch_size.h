#pragma once

#include <bit>
#include <cstdint>
#include <limits>

namespace qfuse::cuda {

/// A number that a flexible kernel gets from its launch: see device/common/sizes.cuh.
struct LaunchSize {
  /// With these, x / value is (x + (x * multiplier >> 32)) >> shift for every x of 32 bits.
  explicit LaunchSize(std::int64_t number) : value(number) {
    if (value < 1 || value > std::numeric_limits<std::int32_t>::max()) return;  // Not a divisor.
    const auto divisor = static_cast<std::uint64_t>(value);
    shift = std::bit_width(divisor - 1);
    multiplier = (((std::uint64_t{1} << shift) - divisor) << 32) / divisor + 1;
  }

  std::int64_t value;
  std::uint32_t multiplier = 0;
  std::uint32_t shift = 0;
};

}  // namespace qfuse::cuda
