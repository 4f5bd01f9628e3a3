#pragma once

#include <cstdint>
#include <vector>

#include "cpu/kernels/kernels.h"
#include "cpu/product_shape.h"
#include "plan/ir/stage.h"

namespace qfuse::cpu {

/// A convolution's weights as the panels that Kernels multiply by.
///
/// Codes are multiplied as unsigned x and signed w, with zero points shifted to match, and padding
/// holds x's zero point. Then sum (x - zx)(w - zw) = sum x w - zx sum (w - zw) - zw sum x, of which
/// the second term is known here.
class PackedWeights {
 public:
  PackedWeights(const plan::Convolution& conv, const ProductShape& shape, const Kernels& kernels);

  std::int64_t panel_filters() const { return panel_filters_; }
  bool needs_patch_sums() const { return !zero_points_.empty(); }

  /// The weights' side of a product, for the panel that starts at a group's `filter`.
  Product panel(std::int64_t group, std::int64_t filter) const;

 private:
  template <class Term>
  void pack_codes(const plan::Convolution& conv, std::int32_t code_shift);
  void pack_floats(const plan::Convolution& conv);
  void place(std::int64_t filter, const void* words);

  ProductShape shape_;
  std::int64_t panel_filters_;
  std::int64_t padded_filters_;  ///< Per group: whole panels.
  Tensor words_;                 ///< Groups x panels x words x panel_filters_.
  std::vector<std::uint32_t> offsets_;
  std::vector<std::uint32_t> zero_points_;
};

}  // namespace qfuse::cpu
