// plan::Ranking. Each element has a key that no other in its row has, so its rank is the number of
// larger keys. In short rows a thread counts those for one element. A long row has a block, which
// first narrows it down to the winners by a radix selection.
// The weights hold the scale and the zero point of the input, as floats.
#include "device/common/elements.cuh"
#include "device/common/selection.cuh"

constexpr Size kLength = extents_of(kInput).along[kAxis];
constexpr Size kRanks = extents_of(kOutputs[0]).along[kAxis];

/// The element's bits, in an order that is that of the numbers, above 32 for its index.
using Bits = Choose<kInput.type == Type::i64, u64, unsigned>::Result;
using Key = Choose<kInput.type == Type::i64, unsigned __int128, u64>::Result;
constexpr int kKeyBits = 8 * sizeof(Bits) + 32;

struct Row {
  const Arguments& arguments;
  Element place;  ///< Of any of its elements.
  float2 decoding;

  INLINE float value(int index) const {
    const float x = load_float<kInput>(arguments.input, with(place, kAxis, index));
    return is_quantized(kInput.type) ? (x - decoding.y) * decoding.x : x;
  }

  INLINE i64 integer(int index) const {
    return load_integer<kInput>(arguments.input, with(place, kAxis, index));
  }

  INLINE Bits ascending(int index) const {
    constexpr Bits kSign = Bits(1) << (8 * sizeof(Bits) - 1);
    if constexpr (is_long_integer(kInput.type)) return Bits(integer(index)) ^ kSign;
    return ordered_bits(value(index));
  }

  INLINE Key key(int index) const {
    return Key(kDescending ? ascending(index) : ~ascending(index)) << 32 | ~unsigned(index);
  }

  INLINE void finish(Key key, int rank) const {
    const int index = ~unsigned(key);
    const Element at = with(place, kAxis, rank);
    if constexpr (is_long_integer(kInput.type) && !kGivesIndices)
      store_integer(arguments, at, integer(index));
    else
      finish_element(arguments, at, kGivesIndices ? index : value(index));
  }
};

INLINE void rank_element(const Row& row) {
  const Key mine = row.key(row.place.along[kAxis]);
  int rank = 0;
#pragma unroll 8
  for (int index = 0; index < kLength; ++index) rank += row.key(index) > mine;
  if (rank < kRanks) row.finish(mine, rank);
}

INLINE void rank_row(const Row& row) {
  constexpr int kBatch = capped(kRanks, 1024);
  // They arrive in any order, which their ranks do not depend on.
  __shared__ Key winners[kBatch];
  __shared__ int arrived;
  Key ceiling = ~Key(0);
#pragma unroll 1
  for (int first = 0; first < kRanks; first += kBatch) {
    const int count = min(kBatch, kRanks - first);
    // The barriers of find_floor() publish this, and end the last batch's reads of `winners`.
    if (threadIdx.x == 0) arrived = 0;
    const Key floor = find_floor<kLength, kKeyBits>(row, ceiling, count);
#pragma unroll 4
    for (int index = threadIdx.x; index < kLength; index += kThreads) {
      const Key key = row.key(index);
      if (key >= floor && key <= ceiling) winners[atomicAdd(&arrived, 1)] = key;
    }
    __syncthreads();
    for (int mine = threadIdx.x; mine < count; mine += kThreads) {
      const Key key = winners[mine];
      int rank = first;
      for (int other = 0; other < count; ++other) rank += winners[other] > key;
      row.finish(key, rank);
    }
    ceiling = floor - 1;
  }
}

extern "C" __global__ __launch_bounds__(kThreads) void ranking(
    const __grid_constant__ Arguments arguments) {
  constexpr Extents kPlaces = with(extents_of(kInput), kAxis, kBlockPerRow ? Size(1) : kLength);
  const u64 index = kBlockPerRow ? blockIdx.x : u64(blockIdx.x) * kThreads + threadIdx.x;
  const Row row{arguments, element_of<kPlaces, has_channels_inside(kInput)>(index),
                *reinterpret_cast<const float2*>(arguments.weights)};
  await_previous_kernel();
  if constexpr (kBlockPerRow)
    rank_row(row);
  else if (row.place.along[0] < arguments.samples)
    rank_element(row);
}
