#pragma once

#include <cstdint>
#include <vector>

#include "cuda/kernels/family.h"
#include "cuda/kernels/source.h"

namespace qfuse::cuda {

/// What all tensor-core kernels ask of a convolution's weights and of the options.
Verdict tensor_cores_apply(const plan::Convolution& conv, const Target& target);

/// The host side of fragments.cuh: a layer's filters in tiles of the tensor cores' columns.
class FilterTiles {
 public:
  /// `width` is a multiple of 16, up to 256. Filters stay within blocks of `product_width`.
  FilterTiles(const plan::Layer& layer, std::int64_t width, std::int64_t product_width);
  FilterTiles(const plan::Layer& layer, std::int64_t width) : FilterTiles(layer, width, width) {}

  std::int64_t width() const { return width_; }
  std::int64_t product_width() const { return product_width_; }
  std::int64_t count() const { return count_; }

  /// Adjacent channels that a thread holds.
  std::int64_t run() const { return run_; }

  /// The filter whose weights belong in a column, counted through all tiles. It may lie past the
  /// last.
  std::int64_t filter_in_column(std::int64_t column) const;

  /// The constants of fragments.cuh. `conv` makes the sums for the layer's epilogue.
  KernelSource source(const plan::Layer& layer, const plan::Convolution& conv) const;

  /// The tables and corrections; the weights are left to the family.
  Constants pack_epilogue(const plan::Layer& layer, const plan::Convolution& conv) const;

 private:
  std::int64_t width_;
  std::int64_t product_width_;
  std::int64_t count_;
  std::int64_t run_;
};

/// Shared memory that fragments.cuh needs for the tables of each filter.
std::int64_t table_bytes_per_filter(const plan::Layer& layer);

}  // namespace qfuse::cuda
