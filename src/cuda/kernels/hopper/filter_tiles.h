#pragma once

#include <cstdint>
#include <vector>

#include "cuda/kernels/family.h"
#include "cuda/kernels/source.h"

namespace qfuse::cuda {

/// Whether sm_90's tensor cores can multiply the layer's operands at all.
Verdict wgmma_applies(const plan::Layer& layer, const Target& target);

/// The host side of fragments.cuh: a layer's filters in tiles of wgmma's columns.
class FilterTiles {
 public:
  /// `width` is a multiple of 16, up to 256.
  FilterTiles(const plan::Layer& layer, std::int64_t width);

  std::int64_t width() const { return width_; }
  std::int64_t count() const { return count_; }

  /// Adjacent channels that a thread holds.
  std::int64_t run() const { return run_; }

  /// The filter whose weights belong in a column, counted through all tiles. It may lie past the
  /// last.
  std::int64_t filter_in_column(std::int64_t column) const;

  /// The layer's views and epilogue, its window, and wgmma() for this width.
  KernelSource source(const plan::Layer& layer) const;

  /// The tables and corrections; the weights are left to the family.
  Constants pack_epilogue(const plan::Layer& layer) const;

 private:
  std::int64_t width_;
  std::int64_t count_;
  std::int64_t run_;
};

/// Rounds float32 weights to TF32, which the tensor cores would do by truncation.
Tensor as_multiplied(const Tensor& weights);

/// Shared memory that fragments.cuh needs for the tables of each filter.
std::int64_t table_bytes_per_filter(const plan::Layer& layer);

/// Cycles of the tensor cores for one wgmma of `width` columns. Below 64 columns, reading the
/// operands from shared memory takes longer than multiplying them.
constexpr double wgmma_cycles(std::int64_t width) {
  return width >= 64 ? static_cast<double>(width) / 2 : 16 + static_cast<double>(width) / 4;
}

/// Registers per thread with `threads` threads on a multiprocessor.
constexpr std::int64_t register_limit(std::int64_t threads) {
  const std::int64_t warps_per_scheduler = (threads + 127) / 128;
  return warps_per_scheduler > 2 ? 512 / warps_per_scheduler / 8 * 8 : 255;
}

}  // namespace qfuse::cuda
