// A block's radix selection of the largest keys in a row, which gives them as row.key(index).
#pragma once

#include "device/common/types.cuh"

/// In an order that is that of the numbers, with a NaN above all.
INLINE unsigned ordered_bits(float x) {
  constexpr unsigned kSign = 0x80000000;
  // The sum makes 0 of -0.
  const unsigned bits = x != x ? 0x7fffffff : __float_as_uint(__fadd_rn(x, 0.0f));
  return bits & kSign ? ~bits : bits | kSign;
}

constexpr int kDigits = 256, kDigitsPerLane = kDigits / 32;

struct Digit {
  int value;
  int larger;  ///< The keys with a larger digit.
  int equal;
};

/// The digit of the key in place `wanted`, counted from 1 and from the largest. Every warp finds it
/// for itself.
INLINE Digit find_digit(const int* counts, int wanted) {
  const int lane = threadIdx.x % 32, top = kDigits - 1 - lane * kDigitsPerLane;
  int own = 0;
#pragma unroll
  for (int i = 0; i < kDigitsPerLane; ++i) own += counts[top - i];
  int through_own = own;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const int earlier = __shfl_up_sync(~0u, through_own, distance);
    if (lane >= distance) through_own += earlier;
  }

  Digit digit{top, through_own - own, counts[top]};
  for (int i = 1; i < kDigitsPerLane && digit.larger + digit.equal < wanted; ++i)
    digit = {top - i, digit.larger + digit.equal, counts[top - i]};
  const int owner = __ffs(__ballot_sync(~0u, through_own >= wanted)) - 1;
  return {__shfl_sync(~0u, digit.value, owner), __shfl_sync(~0u, digit.larger, owner),
          __shfl_sync(~0u, digit.equal, owner)};
}

/// A bound such that exactly `wanted` keys lie between it and `ceiling`, both included.
template <Size kLength, int kKeyBits, class Key>
INLINE Key find_floor(const auto& row, Key ceiling, int wanted) {
  __shared__ int counts[kDigits];
  Key floor = 0;
#pragma unroll 1
  for (int shift = kKeyBits - 8; shift >= 0; shift -= 8) {
    __syncthreads();
    for (int digit = threadIdx.x; digit < kDigits; digit += kThreads) counts[digit] = 0;
    __syncthreads();
#pragma unroll 4
    for (int index = threadIdx.x; index < kLength; index += kThreads) {
      const Key key = row.key(index);
      if (key <= ceiling && (key ^ floor) >> shift < kDigits)
        atomicAdd(&counts[unsigned(key >> shift) % kDigits], 1);
    }
    __syncthreads();
    const Digit digit = find_digit(counts, wanted);
    floor |= Key(digit.value) << shift;
    wanted -= digit.larger;
    if (digit.equal == wanted) break;
  }
  return floor;
}
