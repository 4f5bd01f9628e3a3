// The producer-consumer loop that the window and implicit GEMM families share.
//
// A block keeps one tile of filters (blockIdx.y) and walks over tiles of pixels. One warp loads the
// input and one the weights, each into a ring of stages. Teams of warpgroups take turns at the
// pixel tiles, so that one team's epilogue overlaps the next one's products.
//
// PipelineTactic writes the Config, and a family supplies the Tiling:
//   kLoads, kLoadRows   loads of the input per tile, and the pixels in each
//   kTapsPerLoad        filter taps that one load serves
//   kGroupRows          rows of the stage between groups of 8 output pixels
//   kConsecutive        whether a block takes a run of tiles, instead of every gridDim.x-th
//   count(samples)      the number of tiles
//   first_row(fragment), tap_row(tap)   where in the stage an operand starts
//   Tiling(tile).load(...) and .pixel(row, samples)
#pragma once

#include "device/fragments/moments.cuh"
#include "device/hopper/wgmma.cuh"

/// Output pixels of a tile.
template <class Config>
constexpr int kRowsOfTile = 64 * Config::kFragments* Config::kTeamGroups;

/// The first channel that a tile's load number `index` brings. kChunks loads cover the groups of
/// the block's filters: see hopper/reduction.h.
template <class Config>
INLINE int channel_of_load(unsigned index) {
  return first_channel_of_tile<Config, 16>(blockIdx.y) +
         index % Config::kChunks * (Config::kChunkBytes / size_of(Config::kOperandType));
}

/// Stages that a producer fills and consumers empty, in order. `turn` counts the uses of all
/// stages.
template <int kStages>
struct Ring {
  Barrier full[kStages], empty[kStages];

  INLINE void init(int consumers) {
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) full[stage].init(1), empty[stage].init(consumers);
  }
  INLINE void await_empty(unsigned turn) {
    if (turn >= kStages) empty[turn % kStages].wait(turn / kStages - 1);
  }
  INLINE void await_full(unsigned turn) { full[turn % kStages].wait(turn / kStages); }
};

template <class Config, class Tiling>
struct Pipeline {
  static constexpr int kTeams = Config::kTeams, kTeamGroups = Config::kTeamGroups;
  static constexpr int kTeamWarps = 4 * kTeamGroups, kConsumerWarps = kTeams * kTeamWarps;
  static constexpr int kThreads = 32 * (kConsumerWarps + 2);
  static constexpr int kSplit = Config::kSplit, kMulticast = Config::kMulticast;
  static constexpr bool kIsCluster = kSplit * kMulticast > 1;
  static constexpr int kFragments = Config::kFragments, kTileFilters = Config::kTileFilters;
  static constexpr int kInputStages = Config::kInputStages, kWeightStages = Config::kWeightStages;
  static constexpr int kChunkBytes = Config::kChunkBytes;

  using Sum = SumOf<Config::kOperandType>;
  using Tables = TileTables<Config>;
  using Accumulators = GroupFragments<Config, kFragments>;
  using BlockMoments = Moments<Config, kConsumerWarps, 1, true>;

  /// With split-K, each block of a cluster makes its share of a tile's loads.
  static constexpr int kLoads = Tiling::kLoads / kSplit;
  static constexpr int kLoadBytes = Tiling::kLoadRows * kChunkBytes;

  /// A slab is the weights of kSlabTaps taps for one chunk of channels.
  static constexpr int kTapBytes = Config::kProductFilters * kChunkBytes,
                       kSlabBytes = Config::kSlabTaps * kTapBytes;
  static constexpr int kSlabsPerLoad = Tiling::kTapsPerLoad / Config::kSlabTaps,
                       kSlabs = kLoads * kSlabsPerLoad;
  static constexpr bool kWeightsStay = kWeightStages == kSlabs && kMulticast == 1;

  /// With split-K, a warp's rows are finished by block `warp % kSplit`, which gets the others'
  /// sums.
  static constexpr int kOwnedWarps = kTeamWarps / kSplit, kSumQuads = kFragments * kTileFilters / 8;

  /// A long sum of FP8 products is taken in pieces of kSummedLoads, which are added in FP32.
  static constexpr bool kPromotes = Config::kSummedLoads < kLoads;
  static constexpr int kSums = kFragments * kTileFilters / 2;

  struct Shared {
    char inputs[kInputStages][ceil_div(kLoadBytes, 1024) * 1024];
    char weights[kWeightStages][kSlabBytes];
    uint4 partial_sums[at_least_one(kOwnedWarps * (kSplit - 1) * kSumQuads)][32];
    Tables tables;
    Ring<kInputStages> input_ring;
    Ring<kWeightStages> weight_ring;
    Barrier tables_arrived, turns[kTeams], sums_arrived[kOwnedWarps];
    typename BlockMoments::Shared moments;
  };
  static_assert(sizeof(Shared) <= Config::kSharedBytes);

  const Arguments& arguments;
  Shared& shared;
  const int filter_tile = blockIdx.y;
  const int part = blockIdx.x % kSplit;
  const int first_tile = blockIdx.x / kSplit, tile_step = gridDim.x / kSplit;
  /// Blocks that share their weights must make the same number of rounds.
  const int tiles = ceil_div(Tiling::count(arguments.samples), kMulticast) * kMulticast;

  INLINE Tiling tile_at(int index) const {
    if constexpr (Tiling::kConsecutive)
      return Tiling(first_tile * (tiles / tile_step) + min(first_tile, tiles % tile_step) +
                    index / tile_step);
    return Tiling(arguments.backwards ? tiles - 1 - index : index);
  }

  /// A barrier takes tens of cycles to set up, so three warps share the work.
  INLINE void init_barriers(int warp) {
    if (warp > 2 || !elect_one()) return;
    if (warp == 0) {
      shared.input_ring.init(kTeamWarps);
    } else if (warp == 1) {
      shared.weight_ring.init(kTeamWarps * kMulticast);
    } else {
      shared.tables_arrived.init(1);
      for (Barrier& turn : shared.turns) turn.init(kTeamWarps);
      if constexpr (kSplit > 1)
        for (Barrier& arrived : shared.sums_arrived)
          arrived.init(1), arrived.expect((kSplit - 1) * kSumQuads * 32 * 16);
    }
    fence_for_async_units();
  }

  INLINE void load_inputs() {
    unsigned turn = 0;
    for (int index = first_tile; index < tiles; index += tile_step) {
      const Tiling tile = computed_here(tile_at(index));
#pragma unroll 1
      for (int load = 0; load < kLoads; ++load, ++turn) {
        shared.input_ring.await_empty(turn);
        Barrier& full = shared.input_ring.full[turn % kInputStages];
        full.expect(kLoadBytes);
        // So late, because the lone thread takes hundreds of cycles to work out the first copy.
        if (turn == 0) await_previous_kernel();
        tile.load(shared.inputs[turn % kInputStages], arguments, part * kLoads + load, full);
      }
    }
  }

  INLINE void load_weights() {
    shared.tables_arrived.expect(Tables::kBytes);
    copy_tables(shared.tables, arguments, filter_tile, shared.tables_arrived);
    const char* slabs = arguments.weights + i64(filter_tile * kSplit + part) * kSlabs * kSlabBytes;
    unsigned turn = 0;
    for (int index = first_tile; index < tiles; index += tile_step) {
#pragma unroll 1
      for (int slab = 0; slab < kSlabs; ++slab, ++turn) {
        shared.weight_ring.await_empty(turn);
        Barrier& full = shared.weight_ring.full[turn % kWeightStages];
        full.expect(kSlabBytes);
        constexpr int kShare = kSlabBytes / kMulticast;
        const int mine = blockIdx.x % kMulticast * kShare;
        char* to = shared.weights[turn % kWeightStages] + mine;
        const char* from = slabs + i64(slab) * kSlabBytes + mine;
        if constexpr (kMulticast > 1)
          multicast_bytes(to, from, kShare, full, kMulticast);
        else
          copy_bytes(to, from, kShare, full);
      }
      if constexpr (kWeightsStay) return;
    }
    // The block must outlive the other blocks' last arrivals on its barriers.
    if constexpr (kMulticast > 1)
      for (int stage = 0; stage < kWeightStages; ++stage)
        shared.weight_ring.await_empty(turn + stage);
  }

  INLINE void release_input(unsigned turn) {
    if (threadIdx.x % 32 == 0) shared.input_ring.empty[turn % kInputStages].arrive();
  }

  INLINE void release_weights(unsigned turn) {
    if constexpr (kWeightsStay) return;
    Barrier& empty = shared.weight_ring.empty[turn % kWeightStages];
    const int lane = threadIdx.x % 32;
    if (lane >= kMulticast) return;
    if constexpr (kMulticast > 1)
      empty.arrive_in_block(lane);
    else
      empty.arrive();
  }

  /// Sums the block's tile number `round` into `fragments`. A tile of several products takes a call
  /// for each, with its own Config and its range of the loads.
  template <int kFirst = 0, int kEnd = kLoads, class Own>
  INLINE void multiply(GroupFragments<Own, kFragments>& fragments, int team, int group,
                       unsigned round) {
    const Descriptor inputs =
        Descriptor::swizzled<kChunkBytes>(shared.inputs, Tiling::kGroupRows * kChunkBytes);
    const Descriptor weights = Descriptor::swizzled<kChunkBytes>(shared.weights, 8 * kChunkBytes);
    unsigned input_turn = round * kLoads + kFirst;
    unsigned weight_turn = (kWeightsStay ? 0 : round * kSlabs) + kFirst * kSlabsPerLoad;

    // A barrier tells phases apart by parity alone, so a team may look at the rings only after the
    // team before it has seen all its stages full.
    if (kTeams > 1 && kFirst == 0 && round > 0) shared.turns[team].wait((round - 1) / kTeams);
    Sum totals[kPromotes ? kSums : 1] = {};
#pragma unroll 1
    for (int load = 0; load < kEnd - kFirst; ++load, ++input_turn) {
      shared.input_ring.await_full(input_turn);
      const Descriptor stage = inputs + input_turn % kInputStages * sizeof(shared.inputs[0]);
#pragma unroll
      for (int slab = 0; slab < kSlabsPerLoad; ++slab, ++weight_turn) {
        if (!kWeightsStay || round < kTeams) shared.weight_ring.await_full(weight_turn);
        if (kTeams > 1 && kFirst + load == kLoads - 1 && slab == kSlabsPerLoad - 1 &&
            threadIdx.x % 32 == 0)
          shared.turns[(team + 1) % kTeams].arrive();
        const Descriptor filters = weights + weight_turn % kWeightStages * kSlabBytes;
        begin_products();
#pragma unroll
        for (int tap = 0; tap < Config::kSlabTaps; ++tap)
#pragma unroll
          for (int byte = 0; byte < kChunkBytes; byte += 32)
#pragma unroll
            for (int fragment = 0; fragment < kFragments; ++fragment) {
              const Descriptor pixels =
                  stage + Tiling::first_row(group * kFragments + fragment) * kChunkBytes;
              const int block = Config::kProductFilters < kTileFilters ? byte / 32 : 0;
              Own::wgmma(
                  fragments.sums[fragment] + block * (Config::kProductFilters / 2),
                  (pixels + (Tiling::tap_row(slab * Config::kSlabTaps + tap) * kChunkBytes + byte))
                      .bits(),
                  (filters + (tap * kTapBytes + byte)).bits(),
                  slab + tap > 0 || byte > 32 * block ||
                      (kPromotes ? load % Config::kSummedLoads : load) > 0);
            }
        commit_products();
        await_products<1>();
        if (slab > 0 || load > 0) release_weights(weight_turn - 1);
        if (slab == 0 && load > 0) release_input(input_turn - 1);
      }
      if constexpr (kPromotes) {
        if ((load + 1) % Config::kSummedLoads != 0 || load + 1 == kLoads) continue;
        fragments.await_sums();
#pragma unroll
        for (int i = 0; i < kSums; ++i)
          totals[i] += fragments.sums[i / (kTileFilters / 2)][i % (kTileFilters / 2)];
      }
    }
    fragments.await_sums();
    if constexpr (kPromotes) {
#pragma unroll
      for (int i = 0; i < kSums; ++i)
        fragments.sums[i / (kTileFilters / 2)][i % (kTileFilters / 2)] += totals[i];
    }
    release_weights(weight_turn - 1);
    release_input(input_turn - 1);
  }

  /// Gathers a warp's sums in the block that finishes its rows, always in the same order.
  INLINE void add_parts(Accumulators& fragments, int warp) {
    union Quad {
      uint4 bits;
      Sum sums[4];
    };
    Sum* sums = fragments.sums[0];
    const int owner = warp % kSplit, lane = threadIdx.x % 32;
    auto* slots = &shared.partial_sums[warp / kSplit * (kSplit - 1) * kSumQuads];
    Barrier& arrived = shared.sums_arrived[warp / kSplit];
    if (owner != part) {
      const int sender = part - (part > owner);
#pragma unroll
      for (int i = 0; i < kSumQuads; ++i) {
        const Quad quad{.sums = {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]}};
        store_to_block(owner, &slots[sender * kSumQuads + i][lane], quad.bits, arrived);
      }
      return;
    }
    arrived.wait(0);
#pragma unroll
    for (int i = 0; i < (kSplit - 1) * kSumQuads; ++i) {
      const Quad quad{slots[i][lane]};
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i % kSumQuads * 4 + j] += quad.sums[j];
    }
  }

  INLINE void consume(int warp) {
    const int team = warp / kTeamWarps, group = warp / 4 % kTeamGroups;
    const bool finishes = warp % kSplit == part;
    BlockMoments moments(shared.moments, blockIdx.x, gridDim.x);
    await_previous_kernel();
    for (unsigned round = team; first_tile + round * tile_step < tiles; round += kTeams) {
      const unsigned index = first_tile + round * tile_step;
      if constexpr (Config::kGathersMoments)
        moments.close_before(index / Tiling::count(1), arguments, filter_tile);
      const Tiling tile = tile_at(index);
      Accumulators fragments;
#pragma unroll
      for (int row = 0; row < fragments.kRows; ++row)
        fragments.pixels[row] =
            tile.pixel(group * kFragments * 64 + fragments.place_of(row), arguments.samples);
      if (finishes) fragments.load_operands(arguments, filter_tile);
      multiply(fragments, team, group, round);
      if constexpr (kSplit > 1) add_parts(fragments, warp);
      shared.tables_arrived.wait(0);
      if (!finishes) continue;
      fragments.finish(arguments, shared.tables, filter_tile,
                       [&](int row, int span, int channel, const auto& outputs) {
                         outputs.store(arguments, fragments.pixels[row], channel);
                         moments.add(span, outputs);
                       });
    }
    moments.close_before(arguments.samples, arguments, filter_tile);
  }
};

/// Gives each warp its role in a Pipeline, or in what extends one.
template <class Block>
INLINE void run_roles(Block& pipeline) {
  constexpr int kConsumerWarps = Block::kConsumerWarps;
  const int warp = warp_index();
  if (warp == kConsumerWarps) prefetch_map(pipeline.arguments.input_map);
  pipeline.init_barriers(warp);
  pipeline.arguments.copy_lookups();
  if constexpr (Block::kIsCluster) sync_cluster_barriers();
  __syncthreads();

  if (warp < kConsumerWarps) {
    pipeline.consume(warp);
  } else if (elect_one()) {
    if (warp == kConsumerWarps)
      pipeline.load_inputs();
    else
      pipeline.load_weights();
  }
}

template <class Block>
INLINE void run_pipeline(const Arguments& arguments) {
  extern __shared__ __align__(1024) char memory[];
  Block pipeline{arguments, *reinterpret_cast<typename Block::Shared*>(memory)};
  run_roles(pipeline);
}
