// What both kernels of plan::Attention share: their views, and a Softmax that meets its scores a
// few at a time.
#pragma once

#include "device/common/activations.cuh"
#include "device/common/elements.cuh"

constexpr View kKeys = kOperands[0], kValues = kOperands[1], kBias = kOperands[kHasBias ? 2 : 0];
constexpr int kOwnOperands = kHasBias ? 3 : 2;
constexpr Size kQueryCount = kInput.size.h, kKeyCount = kKeys.size.h;
constexpr int kHead = kKeys.size.w, kValueHead = kValues.size.w;
constexpr int kPaddedHead = ceil_div(kHead, 16) * 16,
              kPaddedValueHead = ceil_div(kValueHead, 16) * 16;

/// The first element of this block's queries.
template <int kBlockQueries>
INLINE Element first_query() {
  constexpr Extents kBlocks{0, kInput.channels, kInput.size.d, kQueryBlocks, 1};
  const Element block = element_of<kBlocks, false>(blockIdx.x);
  return with(block, kHeightAxis, block.along[kHeightAxis] * kBlockQueries);
}

INLINE Element token(const Element& head, int index, int column = 0) {
  return with(with(head, kHeightAxis, index), kWidthAxis, column);
}

/// Scores are exponents of 2, unless they have a bias: the lowest float, which masks use, would
/// then overflow.
struct Scorer {
  const Arguments& arguments;
  Element head;
  float scale = *reinterpret_cast<const float*>(arguments.weights) * (kHasBias ? 1 : kLog2E);

  /// A query or a key beyond the last gets some number.
  INLINE float operator()(float product, int query, int key) const {
    if constexpr (!kHasBias) return product * scale;
    // Clamping the key too would cost each load an address of its own.
    const Element at = token(head, min(query, kQueryCount - 1), key);
    return fmaf(product, scale, key < kKeyCount ? load_float<kBias>(arguments.operand(2), at) : 0);
  }
};

/// Of one query. Terms and sums are relative to the largest score so far.
struct RunningSoftmax {
  float largest = -infinity(), sum = 0;

  INLINE float term(float score) const {
    const float distance = score - (largest == -infinity() ? 0 : largest);
    return fast_exp2(kHasBias ? distance * kLog2E : distance);
  }

  /// Returns the factor for all that was summed before.
  INLINE float raise(float score) {
    const float before = largest;
    largest = fmaxf(largest, score);
    const float factor = term(before);
    sum *= factor;
    return factor;
  }

  INLINE float normalized(float weighted_sum) const {
    return kZeroesNanRows && !(sum > 0) ? 0 : weighted_sum * __frcp_rn(sum);
  }
};
