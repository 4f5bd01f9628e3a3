#pragma once

#include <cstdint>

#include "qfuse/tensor.h"

namespace qfuse::engine {

/// Noise with structure at every scale, channels first: white noise would average out in pooling
/// and hide faults. Floats have unit variance; codes spread over their type's range.
Tensor sample_input(DType type, const Shape& shape, std::uint64_t seed);

}  // namespace qfuse::engine
