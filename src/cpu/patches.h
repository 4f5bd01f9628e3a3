#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cpu/product_shape.h"
#include "cpu/routine.h"
#include "plan/ir/stage.h"

namespace qfuse::cpu {

/// Some consecutive output pixels of one group.
struct PatchBlock {
  std::int64_t group;
  std::int64_t pixel;
  std::int64_t rows;

  bool operator==(const PatchBlock&) const = default;
};

/// Copies the input under each pixel's window into one row of a matrix, as floats or as unsigned
/// codes. Layout, padding, strides and dilation end here: the product sees none of them.
class PatchPacker {
 public:
  PatchPacker(const plan::View& input, const plan::Convolution& conv, const ProductShape& shape,
              const Kernels& kernels);

  std::int64_t pitch_bytes() const { return pitch_bytes_; }

  void pack(const Frame& frame, const PatchBlock& block, std::byte* patches) const;

  /// The sum of each row's codes.
  void sum(const std::byte* patches, std::int64_t rows, std::uint32_t* sums) const;

 private:
  /// Where a tap reads, from the window's origin.
  struct Tap {
    plan::Spatial at;
    std::int64_t offset;  ///< In elements.
  };

  template <class Copy>
  void pack_with(Copy copy, const Frame& frame, const PatchBlock& block, std::byte* patches) const;

  const plan::View& input_;
  const plan::Convolution& conv_;
  ProductShape shape_;
  const Kernels& kernels_;
  std::int64_t pitch_bytes_;
  std::vector<Tap> taps_;
  std::int64_t highest_offset_ = 0;
};

}  // namespace qfuse::cpu
