// A matrix times a vector in shared memory, and the epilogues that make such vectors.
#pragma once

#include "families/global_pool/averages.cuh"

/// Adds the products of one word of the vector and one of a filter.
template <Type kType>
INLINE SumOf<kType> dot_word(unsigned x, unsigned weights, SumOf<kType> sum) {
  if constexpr (is_code(kType)) {
    return dot_product<kType>(x, weights, sum);
  } else if constexpr (is_float8(kType)) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      sum = fmaf(float8_to_float<kType>(x, i), float8_to_float<kType>(weights, i), sum);
    return sum;
  } else if constexpr (is_half(kType)) {
    return fmaf(half_to_float<kType>(x >> 16), half_to_float<kType>(weights >> 16),
                fmaf(half_to_float<kType>(x), half_to_float<kType>(weights), sum));
  } else {
    return fmaf(__uint_as_float(x), __uint_as_float(weights), sum);
  }
}

/// kQuads x 4 elements, packed as in a tensor.
template <Type kType, int kQuads>
struct alignas(16) Vector {
  static constexpr int kQuadWords = size_of(kType), kWords = kQuads * kQuadWords;

  unsigned words[kWords];

  /// Only the first `valid` elements exist. An epilogue may have made NaNs of the others, which
  /// weights of zero would not cancel.
  INLINE void set(int quad, Run<4> run, int valid) {
#pragma unroll
    for (int i = 0; i < kQuadWords; ++i) {
      const int left = valid - i * 4 / kQuadWords;
      unsigned mask = left <= 0 ? 0 : is_half(kType) && left == 1 ? 0xffff : ~0u;
      if (is_float8(kType) && left > 0 && left < 4) mask >>= 32 - 8 * left;
      words[quad * kQuadWords + i] = is_code(kType) ? run.words[i] : run.words[i] & mask;
    }
  }
};

/// An inner epilogue's per-channel constants.
template <class Inner, int kQuads>
struct InnerTables {
  float4 entries[kQuads][at_least_one(Inner::kTableCount)];

  template <class Sum>
  INLINE Run<4> apply(const Arguments& arguments, int quad, const Sum (&sums)[4], int valid) const {
    return apply_inner<Inner>(arguments,
                              {float(sums[0]), float(sums[1]), float(sums[2]), float(sums[3])},
                              entries[quad], valid);
  }
};

/// kQuads x 4 filters over a vector of kInputQuads. The kTeam threads of a quad take turns with the
/// vector's words, so that a warp reads adjacent weights.
template <Type kType, int kQuads, int kInputQuads, int kTeam>
struct Matrix {
  using Sum = SumOf<kType>;
  using Input = Vector<kType, kInputQuads>;
  static constexpr int kSteps = ceil_div(Input::kWords, kTeam);

  Quad<Sum> corrections[kQuads];  ///< For the vector's zero point.
  uint4 weights[kSteps][kQuads][kTeam];

  INLINE Quad<Sum> share(const Input& input, int quad, int member) const {
    Quad<Sum> sums = member == 0 ? corrections[quad] : Quad<Sum>{};
#pragma unroll kSteps <= 8 ? kSteps : 4
    for (int step = 0; step < kSteps; ++step) {
      const int word = step * kTeam + member;
      const unsigned x = Input::kWords % kTeam == 0 || word < Input::kWords ? input.words[word] : 0;
      const uint4 four = weights[step][quad][member];
      sums = {dot_word<kType>(x, four.x, sums.of[0]), dot_word<kType>(x, four.y, sums.of[1]),
              dot_word<kType>(x, four.z, sums.of[2]), dot_word<kType>(x, four.w, sums.of[3])};
    }
    return sums;
  }
};
