#pragma once

#include <cstdint>

#include "cpu/kernels/kernels.h"
#include "plan/ir/stage.h"

namespace qfuse::cpu {

/// A convolution as one matrix product per group: patches (pixels x terms) times weights (terms x
/// filters). Terms run over taps, then over the group's channels.
///
/// Narrow groups of codes are merged until their filters fill a vector, with zeros for the weights
/// between them. Floats are not, since zero times an infinity would spoil a neighbouring group.
struct ProductShape {
  ProductShape(const plan::Convolution& conv, const Kernels& kernels);

  bool on_codes;
  std::int64_t groups;
  std::int64_t channels;  ///< Per group.
  std::int64_t filters;   ///< Per group.
  std::int64_t terms;
  std::int64_t terms_per_word;
  std::int64_t words;  ///< That hold the terms.
};

}  // namespace qfuse::cpu
