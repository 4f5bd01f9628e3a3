#pragma once

#include <cstdint>
#include <vector>

#include "check/check.h"
#include "plan/ir/layer.h"

namespace qfuse::check {

/// From the finest to the coarsest. TF32 and the sums of 8-bit floats count as `half`.
enum class Precision : std::uint8_t { single, half, bfloat16 };

/// That of arithmetic which rounds to `type`. Codes have their own bounds, and count as `single`.
Precision precision_of(DType type);

/// How far a value of a fused layer may rightly be from the literal graph's.
struct Bounds {
  /// The coarsest that went into it.
  Precision precision = Precision::single;
  /// The quantizations on the way, each of which may send a few elements to the next code.
  int roundings = 0;
  /// The most by which such an element then differs.
  double flip = 0;
  /// Whether a product may have spread such a difference over any number of elements.
  bool spread = false;
};

/// Those of each output of `stage`, given those of its input and operands.
std::vector<Bounds> output_bounds(const plan::Stage& stage, const Bounds& input,
                                  const std::vector<Bounds>& operands);

/// Those of each output of a layer, against what its stages give apart on the same inputs.
std::vector<Bounds> bounds_against_stages(const plan::Layer& layer);

/// Compares element by element. Flips do not count at the elements marked in `ties`, which is empty
/// or has one entry for each.
OutputCheck judge(const Tensor& actual, const Tensor& expected, const Bounds& bounds,
                  const std::vector<bool>& ties);

}  // namespace qfuse::check
