#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "cuda/jit/source.h"
#include "cuda/tactic.h"

namespace qfuse::cuda {

/// Whether the target has tensor cores for the convolution's operand type, and may use them.
bool runs_on_tensor_cores(const plan::Convolution& conv, const Target& target);

/// The host side of products.cuh: how a warp multiplies steps of 32 bytes by a tile of filters.
class Multiplier {
 public:
  static constexpr std::int64_t kStepBytes = 32;

  Multiplier(const plan::Convolution& conv, const Target& target);

  bool on_tensor_cores() const { return on_tensor_cores_; }

  /// Words for a tactic's name, each with a space before it; empty for plain mma.sync.
  std::string settings() const;

  void add_constants(KernelSource& source) const;

  /// Bytes of weights for each byte of a pixel.
  std::int64_t expansion() const;

  /// The weights in the type in which they are multiplied.
  Tensor weights_of(const plan::Convolution& conv) const;

  /// Puts one column's weights for whole steps into consecutive Products::Weights at `steps`.
  void pack_column(std::span<const std::byte> weights, std::int64_t column,
                   std::int64_t tile_filters, std::byte* steps) const;

  /// What a warp takes for one step.
  struct Cost {
    double product_cycles;  ///< Of its scheduler's share of the cores.
    double shared_cycles;   ///< Of the whole multiprocessor's shared memory.
    double instructions;
    std::int64_t registers;  ///< For the operands.
  };
  Cost cost(std::int64_t fragments, std::int64_t tile_filters) const;

 private:
  DType type_;
  bool on_tensor_cores_;
  bool widens_;    ///< FP8 codes become FP16 on their way to the tensor cores.
  bool promotes_;  ///< Their products are added up outside the tensor cores.
};

}  // namespace qfuse::cuda
