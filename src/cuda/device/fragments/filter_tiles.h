#pragma once

#include <cstdint>
#include <vector>

#include "cuda/device/convolution_stages.h"
#include "cuda/jit/source.h"
#include "cuda/tactic.h"

namespace qfuse::cuda {

/// The tensor cores keep fewer bits of a sum of FP8 products than FP32 has. Twice this many terms
/// would bring its relative error to 1e-3.
constexpr std::int64_t kMostFloat8Terms = 2304;

/// What all kernels with fragments ask of a convolution's weights.
Verdict weights_apply(const plan::Convolution& conv);

/// Rounds float32 weights to TF32, which the tensor cores would do by truncation.
Tensor as_multiplied(const Tensor& weights);

/// The host side of fragments.cuh: a product's filters in tiles of the tensor cores' columns.
///
/// Each branch starts a span, or with groups a tile, so that a tile's groups
/// are adjacent in the input.
class FilterTiles {
 public:
  /// `width` is a multiple of 16, up to 256. Filters stay within blocks of `product_width`.
  FilterTiles(Branches branches, std::int64_t width, std::int64_t product_width);
  FilterTiles(Branches branches, std::int64_t width) : FilterTiles(branches, width, width) {}

  /// For a kernel that pads its input with the zero point, and so has one correction a filter.
  FilterTiles& padding_with_zero_point() {
    pads_with_zero_point_ = true;
    return *this;
  }

  std::int64_t width() const { return width_; }
  std::int64_t product_width() const { return product_width_; }
  std::int64_t count() const { return count_; }

  /// Adjacent channels that a thread holds.
  std::int64_t run() const { return run_; }

  /// Columns are counted through all tiles.
  std::int64_t first_column(std::size_t branch) const { return first_columns_[branch]; }
  /// Up to the last branch's last filter, were it not for the permutation.
  std::int64_t used_columns() const { return used_columns_; }

  /// The filter whose weights belong in a column, both counted from the start of their branch. It
  /// may lie past the last.
  std::int64_t filter_in_column(std::int64_t column) const;

  /// The part of a Config that fragments.cuh reads. `branches` are stages of `layer`.
  void add_constants(KernelSource& source, const plan::Layer& layer, Branches branches) const;

  /// The tables and corrections; the weights are left to the family.
  Constants pack_epilogue(Branches branches) const;

 private:
  void place_branches(Branches branches);
  /// The window whose borders the corrections follow.
  plan::Window corrected_window(const plan::Convolution& conv) const;

  std::int64_t width_;
  std::int64_t product_width_;
  std::int64_t run_ = 4;
  std::vector<std::int64_t> first_columns_;
  std::int64_t used_columns_ = 0;
  std::int64_t count_ = 0;
  bool pads_with_zero_point_ = false;
};

/// The most tables that one branch's epilogue has.
std::int64_t most_tables(Branches branches);

/// Shared memory that fragments.cuh needs for the tables of each filter.
std::int64_t table_bytes_per_filter(Branches branches);

/// The most bytes of operands that any branch's epilogue reads for one element.
std::int64_t operand_bytes_per_element(Branches branches);

}  // namespace qfuse::cuda
