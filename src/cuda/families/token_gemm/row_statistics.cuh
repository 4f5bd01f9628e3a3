// The mean and the variance of each row of a product. A row's channels lie in the four lanes of a
// quad, in each block of a cluster.
#pragma once

#include "device/hopper/wgmma.cuh"

/// A deviation d becomes fma(d, gain, shift).
struct Standardizer {
  float gain, shift;
};

template <class Config>
class RowStatistics {
  static constexpr int kTiles = Config::kFilterTiles, kTileFilters = Config::kTileFilters;
  static constexpr int kFragments = Config::kFragments, kRun = Config::kRun;
  static constexpr int kChannels = Epilogue<Config::kFirstStage>::kChannels;
  static constexpr int kWarps = 4 * Config::kTeams * Config::kTeamGroups;

 public:
  static constexpr int kRows = 2 * kFragments, kOwn = kTileFilters / 4;

  /// What the same warp of each block has found. A warp may be one turn ahead of its peers, so
  /// there are two sets.
  struct Shared {
    struct Set {
      uint4 moments[kTiles][kFragments][8];
      Barrier arrived;
    } sets[kTiles > 1 ? kWarps : 1][2];

    INLINE void init_barriers() {
      for (auto& pair : sets) pair[0].arrived.init(1), pair[1].arrived.init(1);
      fence_for_async_units();
    }
  };

  /// Takes the mean of this block's channels off `x`, and sends its moments to all blocks. `turn`
  /// counts the warp's tiles.
  INLINE RowStatistics(float (&x)[kRows][kOwn], Shared& shared, int warp, unsigned turn)
      : set_(shared.sets[kTiles > 1 ? warp : 0][turn % 2]), phase_(turn / 2) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      float sums[2] = {}, squares[2] = {};
#pragma unroll
      for (int i = 0; i < kOwn; ++i) sums[i % 2] += exists(i) ? x[row][i] : 0;
      means_[row] = __fdiv_rn(across_quad(sums[0] + sums[1]), channels_of(blockIdx.y));
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        x[row][i] = exists(i) ? x[row][i] - means_[row] : 0;
        squares[i % 2] = fmaf(x[row][i], x[row][i], squares[i % 2]);
      }
      squares_[row] = across_quad(squares[0] + squares[1]);
    }
    if constexpr (kTiles > 1) send();
  }

  /// Waits for the other blocks. All of them add up in the same order.
  INLINE Standardizer standardizer(int row, float epsilon) const {
    if constexpr (kTiles == 1) return {rsqrtf(fmaf(squares_[row], 1.0f / kChannels, epsilon)), 0};
    if (row == 0) set_.arrived.wait(phase_);
    float2 parts[kTiles];
    float mean = 0, squares = 0;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      parts[tile] = reinterpret_cast<const float2*>(
          &set_.moments[tile][row / 2][threadIdx.x % 32 / 4])[row % 2];
      // Around the first, so that equal means give exactly that mean.
      mean = fmaf(parts[tile].x - parts[0].x, float(channels_of(tile)) / kChannels, mean);
    }
    mean += parts[0].x;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const float distance = parts[tile].x - mean;
      squares += fmaf(distance * channels_of(tile), distance, parts[tile].y);
    }
    const float gain = rsqrtf(fmaf(squares, 1.0f / kChannels, epsilon));
    return {gain, (means_[row] - mean) * gain};
  }

 private:
  static INLINE int channels_of(int tile) {
    return kChannels % kTileFilters == 0 ? kTileFilters
                                         : min(kChannels - tile * kTileFilters, kTileFilters);
  }

  static INLINE bool exists(int i) {
    return kChannels % kTileFilters == 0 ||
           Fragments<Config, 1>::column_of(kTiles > 1 ? blockIdx.y : 0, i / kRun) + i % kRun <
               kChannels;
  }

  static INLINE float across_quad(float x) {
    x += __shfl_xor_sync(~0u, x, 1);
    return x + __shfl_xor_sync(~0u, x, 2);
  }

  /// The lanes of a quad share out the blocks.
  INLINE void send() const {
    const int lane = threadIdx.x % 32;
    if (lane == 0) set_.arrived.expect(sizeof(set_.moments));
#pragma unroll
    for (int first = 0; first < kTiles; first += 4) {
      if (first + lane % 4 >= kTiles) break;
#pragma unroll
      for (int f = 0; f < kFragments; ++f)
        store_to_block(first + lane % 4, &set_.moments[blockIdx.y][f][lane / 4],
                       {__float_as_uint(means_[2 * f]), __float_as_uint(squares_[2 * f]),
                        __float_as_uint(means_[2 * f + 1]), __float_as_uint(squares_[2 * f + 1])},
                       set_.arrived);
    }
    __syncwarp();
  }

  typename Shared::Set& set_;
  const unsigned phase_;
  float means_[kRows], squares_[kRows];
};
