// Attention's two products, on either kind of tensor cores. Both have their left side in registers,
// in tiles of 16 queries, and leave the same sums.
#pragma once

#include "device/fragments/mma_sync.cuh"
#include "device/hopper/ptx.cuh"
#include "families/attention/token_tiles.cuh"

constexpr Type kType = kInput.type;
constexpr int kStageKeys = kSplits * kWarpKeys;

using KeyTile = TokenTile<kStageKeys, kPaddedHead>;
using ValueTile = TokenTile<kStageKeys, kPaddedValueHead>;

using Queries = uint4[kQueryTiles][kPaddedHead / 16];
using Scores = float[kQueryTiles][kWarpKeys / 8][4];
using Weights = uint4[kQueryTiles][kWarpKeys / 16];
using Sums = float[kQueryTiles][kPaddedValueHead / 8][4];

/// With mma.sync. Each warp loads all its keys and values into registers.
struct WarpProducts {
  static constexpr int kWarpsTogether = 1;

  static INLINE void publish_copies() {}

  static INLINE void score(Scores& scores, Queries& queries, const KeyTile& keys, int first_key) {
    const unsigned lane = threadIdx.x % 32;
    const unsigned own = keys.place_of(first_key + lane % 8 + lane / 16 * 8, lane / 8 % 2 * 16);
#pragma unroll
    for (int i = 0; i < kPaddedHead / 16; ++i)
#pragma unroll
      for (int group = 0; group < kWarpKeys / 16; ++group) {
        const uint4 x = load_matrices(keys.moved(own, 16 * group, 32 * i));
#pragma unroll
        for (int tile = 0; tile < kQueryTiles; ++tile) {
          multiply_matrices<kType>(scores[tile][2 * group], queries[tile][i], {x.x, x.y});
          multiply_matrices<kType>(scores[tile][2 * group + 1], queries[tile][i], {x.z, x.w});
        }
      }
  }

  static INLINE void add(Sums& sums, Weights& weights, const ValueTile& values, int first_key) {
    const unsigned lane = threadIdx.x % 32;
    const unsigned own = values.place_of(first_key + lane % 16, lane / 16 * 16);
#pragma unroll
    for (int group = 0; group < kWarpKeys / 16; ++group)
#pragma unroll
      for (int i = 0; i < kPaddedValueHead / 16; ++i) {
        const uint4 x = load_transposed_matrices(values.moved(own, 16 * group, 32 * i));
#pragma unroll
        for (int tile = 0; tile < kQueryTiles; ++tile) {
          multiply_matrices<kType>(sums[tile][2 * i], weights[tile][group], {x.x, x.y});
          multiply_matrices<kType>(sums[tile][2 * i + 1], weights[tile][group], {x.z, x.w});
        }
      }
  }
};

/// With wgmma, which reads the keys and values from shared memory once for four warps.
template <class OfKeys, class OfValues>
struct GroupProducts {
  static constexpr int kWarpsTogether = 4;

  static INLINE void publish_copies() { fence_for_async_units(); }

  static INLINE void score(Scores& scores, Queries& queries, const KeyTile& keys, int first_key) {
    const Descriptor start = describe(keys, first_key);
    begin(queries);
#pragma unroll
    for (int tile = 0; tile < kQueryTiles; ++tile)
#pragma unroll
      for (int i = 0; i < kPaddedHead / 16; ++i)
        OfKeys::wgmma(scores[tile][0], &queries[tile][i].x,
                      (start + keys.start_of(0, 32 * i)).bits(), i > 0);
    finish(scores);
  }

  /// A product takes one chunk of 16 values.
  static INLINE void add(Sums& sums, Weights& weights, const ValueTile& values, int first_key) {
    const Descriptor start = describe(values, first_key);
    pin_all(sums);
    begin(weights);
#pragma unroll
    for (int tile = 0; tile < kQueryTiles; ++tile)
#pragma unroll
      for (int group = 0; group < kWarpKeys / 16; ++group)
#pragma unroll
        for (int byte = 0; byte < values.kTokenBytes; byte += values.kChunkBytes)
          OfValues::wgmma(sums[tile][byte / 16], &weights[tile][group].x,
                          (start + values.start_of(16 * group, byte)).bits(), true);
    finish(sums);
  }

 private:
  template <class Tile>
  static INLINE Descriptor describe(const Tile& tile, int first_row) {
    return Descriptor::swizzled<Tile::kChunkBytes>(tile.bytes + tile.start_of(first_row, 0),
                                                   8 * Tile::kChunkBytes);
  }

  template <int kCount>
  static INLINE void pin_all(float (&sums)[kQueryTiles][kCount][4]) {
#pragma unroll
    for (int i = 0; i < kQueryTiles * kCount * 4; ++i)
      pin(sums[i / 4 / kCount][i / 4 % kCount][i % 4]);
  }

  /// The compiler must not compute an operand between the fence and its product.
  template <int kCount>
  static INLINE void begin(uint4 (&left)[kQueryTiles][kCount]) {
#pragma unroll
    for (int i = 0; i < kQueryTiles * kCount; ++i) {
      uint4& x = left[i / kCount][i % kCount];
      asm volatile("" : "+r"(x.x), "+r"(x.y), "+r"(x.z), "+r"(x.w));
    }
    __syncwarp();
    begin_products();
  }

  static INLINE void finish(auto& sums) {
    commit_products();
    await_products<0>();
    pin_all(sums);
  }
};

using Products = Choose<kOnWgmma, GroupProducts<KeyProduct, ValueProduct>, WarpProducts>::Result;
