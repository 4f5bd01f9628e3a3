#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/math.h"
#include "cuda/device/convolution_stages.h"
#include "cuda/device/occupancy.h"
#include "cuda/jit/source.h"
#include "cuda/tactic.h"

// The host side of sweep.cuh.

namespace qfuse::cuda {

/// To the layer's first convolution.
Verdict sweep_applies(const plan::Layer& layer);

/// What one instruction multiplies: see taps.cuh.
enum class Product : std::uint8_t { floats, quads, group_words };
Product product_of(const plan::Convolution& conv);

/// The inputs under `outputs` adjacent windows.
constexpr std::int64_t inputs_under(const plan::Window& window, int axis, std::int64_t outputs) {
  return (outputs - 1) * window.stride[axis] + (window.kernel[axis] - 1) * window.dilation[axis] +
         1;
}

/// For each filter, the sum that cancels the input's zero points. Padding holds those too, so it
/// also serves the borders. Empty if they are all zero.
std::vector<std::int32_t> initial_sums(const plan::Convolution& conv);

/// Whether each output plane needs just the input plane of the same number.
constexpr bool sweeps_through_samples(const plan::Window& window) {
  return window.kernel[0] == 1 && window.stride[0] == 1 && window.pad_before[0] == 0 &&
         window.output[0] == window.input[0];
}

/// The settings of sweep.cuh.
struct PlaneSweep {
  std::int64_t slice = 0;  ///< Filters of a block: whole pieces of 16 bytes of the input's type.
  std::int64_t rows = 1;   ///< Of a thread.
  std::int64_t columns = 1;
  std::int64_t bands = 1;   ///< Teams above each other.
  std::int64_t across = 1;  ///< Teams beside each other.
  std::int64_t depth = 1;   ///< Output planes of a block.
  std::int64_t stages = 1;
  std::int64_t phases = 1;  ///< See taps.cuh.
  bool weights_in_registers = true;
  bool diagonal = false;     ///< Whether the tensor cores multiply: see diagonal.cuh.
  std::int64_t threads = 0;  ///< Those beyond the teams only load.
  std::int64_t blocks_per_sm = 1;

  std::int64_t height() const { return bands * rows; }
  std::int64_t width() const { return across * columns; }
  std::int64_t workers() const { return round_up(bands * across, diagonal ? 8 : 1) * slice / 4; }
  std::string name() const;

  /// Words of weights for each filter and row of taps.
  std::int64_t row_slots(const plan::Convolution& conv) const;
  std::int64_t slots(const plan::Convolution& conv) const {
    return conv.window.kernel[0] * conv.window.kernel[1] * row_slots(conv);
  }

  std::int64_t stage_bytes(const plan::Convolution& conv) const;
  std::int64_t shared_bytes(const plan::Convolution& conv) const;
  std::int64_t blocks(const plan::Convolution& conv, std::int64_t samples) const;

  /// The struct Depthwise, which is the Config for the layer's first convolution.
  void define(KernelSource& source, const plan::Layer& layer) const;

  /// The weights, the initial sums and the tables of the epilogue that follows `conv`.
  Tensor pack(const plan::Convolution& conv, const std::vector<std::vector<float>>& tables) const;

 private:
  std::int64_t group_bytes(const plan::Convolution& conv) const;
  std::int64_t row_bytes(const plan::Convolution& conv) const;
};

}  // namespace qfuse::cuda
