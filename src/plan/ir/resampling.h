#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace qfuse::plan {

/// Takes each element from where tables say, one for each axis of the output but the batch. Serves
/// Resize, Pad, and the Slices and Transposes that no strides can show.
///
/// A choice of one tap from each axis names an element of the same sample of the input: their
/// offsets add up. If all axes have one tap, Source is that element. Otherwise it is the sum of
/// weight * (x - zero_point) in FP32, without fma, with the width's taps innermost and the weights
/// multiplied from the channels' on. Only halves may use fma.
struct Resampling {
  struct alignas(16) Tap {
    std::int64_t offset = 0;  ///< In elements.
    float weight = 0;         ///< 0 marks a tap that is not there. Those come last.
  };

  struct Axis {
    std::int64_t taps = 1;
    /// `taps` for each index of the output. Empty where that is the input's index too.
    std::vector<Tap> table;
  };

  std::array<Axis, 4> axes;     ///< Channels, depth, height and width.
  std::int32_t zero_point = 0;  ///< Only if it interpolates.
  float fill = 0;               ///< Source where some axis has no tap.
  /// In its place for long integers, which are only moved, and skip the epilogue.
  std::int64_t integer_fill = 0;

  std::int64_t choices() const { return axes[0].taps * axes[1].taps * axes[2].taps * axes[3].taps; }
  bool interpolates() const { return choices() > 1; }
};

}  // namespace qfuse::plan
