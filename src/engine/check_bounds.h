#pragma once

#include <vector>

#include "engine/check.h"
#include "plan/layer.h"

namespace qfuse::engine {

/// How far a value of a fused layer may rightly be from the literal graph's.
struct Bounds {
  /// Whether halves or TF32 went into it.
  bool low_precision = false;
  /// The quantizations on the way, each of which may send a few elements to the next code.
  int roundings = 0;
  /// The most by which such an element then differs.
  double flip = 0;
  /// Whether a product may have spread such a difference over any number of elements.
  bool spread = false;
};

/// Those of each output of `layer`, given those of its input and operands.
std::vector<Bounds> output_bounds(const plan::Layer& layer, const Bounds& input,
                                  const std::vector<Bounds>& operands);

/// Those of each output of a layer with parts, against what the parts give on the same inputs.
std::vector<Bounds> bounds_against_parts(const plan::Layer& layer);

/// Compares element by element. Flips do not count at the elements marked in `ties`, which is empty
/// or has one entry for each.
OutputCheck judge(const Tensor& actual, const Tensor& expected, const Bounds& bounds,
                  const std::vector<bool>& ties);

}  // namespace qfuse::engine
