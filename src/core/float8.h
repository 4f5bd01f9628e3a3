#pragma once

#include <cstdint>

#include "qfuse/tensor.h"

// The two 8-bit float formats. `type` is f8e4m3, which has no infinities, or f8e5m2.

namespace qfuse {

/// The largest finite value.
float largest_float8(DType type);

/// The magnitude from which a conversion that does not saturate gives no finite value.
float float8_overflow(DType type);

/// The distance between the two values around `magnitude`; beyond the largest, the last two.
float float8_step(DType type, float magnitude);

/// The value of each of the 256 codes.
const float* float8_values(DType type);

/// Rounds to nearest even and saturates, but keeps a NaN, and an infinity where the type has one.
std::uint8_t float_to_float8(DType type, float value);

/// The value of the nearest code. Infinities saturate too.
float round_to_float8(DType type, float value);

}  // namespace qfuse
