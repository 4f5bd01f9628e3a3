// A convolution, and any 1x1 convolutions after it, for so few pixels that latency is all that
// counts.
//
// A block has kPixels pixels (patch.cuh), and a slice (blockIdx.y) of each stage's filters. Its
// weights wait in registers while the kernel before it still runs. The filters are the rows of a
// product. Warps divide them and the reduction, and add up their sums through shared memory.
//
// A later stage needs all channels of its source. So the slices of a chain form a cluster, in which
// each block sends its results to the others.
//
// Stage i has an Epilogue<i> and a Product<i>: see few_pixels/layout.h.
#include "device/fragments/mma_sync.cuh"
#include "device/hopper/ptx.cuh"
#include "families/few_pixels/patch.cuh"

constexpr int kWarps = kThreads / 32;
constexpr bool kIsCluster = kClusterBlocks > 1;

struct Shared {
  /// The input, and the results that later stages read.
  alignas(16) char rows[kRowBytes];
  /// Stages take turns at these, so that one may fill its own while the last one's are read.
  alignas(16) char sums[smaller(kStages, 2)][kSumBytes];
  Barrier arrived[kStages];
};
static_assert(sizeof(Shared) <= kSharedBytes);

/// A thread's share of stages kIndex and on.
template <int kIndex>
struct Stage : Stage<kIndex + 1> {
  using Shape = Product<kIndex>;
  using Own = Epilogue<kIndex>;
  using Sum = SumOf<Shape::kOperandType>;
  static constexpr int kSlice = Shape::kSlice, kSplits = kWarps / Shape::kGroups;
  /// The padding puts neighbouring pixels in different banks.
  using Sums = Sum[kSplits][kPixels][kSlice + 4];
  static_assert(sizeof(Sums) <= kSumBytes);

  /// In the epilogue, a thread has four channels of every kPlacesAtOnce-th pixel.
  static constexpr int kPlacesAtOnce = smaller(kThreads / (kSlice / 4), kPixels);
  static constexpr int kRounds = ceil_div(kPixels, kPlacesAtOnce);
  struct Share {
    const unsigned thread = thread_index(), first_place = thread / (kSlice / 4);
    const int filter = thread % (kSlice / 4) * 4, channel = blockIdx.y * kSlice + filter;

    INLINE unsigned place(int round) const {
      return first_place < kPlacesAtOnce ? first_place + round * kPlacesAtOnce : kPixels;
    }
  };

  uint4 weights[Shape::kWarpSteps][Shape::kWarpTiles];
  TableEntries entries;
  int4 correction{};
  OperandRuns<4> operands[kRounds];

  INLINE void load_constants(const Arguments& arguments) {
    const uint4* first = reinterpret_cast<const uint4*>(arguments.weights + Shape::kWeightsAt) +
                         blockIdx.y * (sizeof(weights) / 16 * kThreads) + threadIdx.x;
#pragma unroll
    for (int i = 0; i < Shape::kWarpSteps * Shape::kWarpTiles; ++i)
      weights[i / Shape::kWarpTiles][i % Shape::kWarpTiles] = first[i * kThreads];
    const int channel = Share().channel;
    entries = table_entries<Own>(arguments.tables + Shape::kTablesAt + channel, kSlices * kSlice);
    if constexpr (Shape::kCorrectionsAt >= 0)
      correction =
          *reinterpret_cast<const int4*>(arguments.corrections + Shape::kCorrectionsAt + channel);
  }

  INLINE void load_operands(const Arguments& arguments, const Patch& patch) {
    const Share mine;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      operands[round] = {};
      if (const int pixel = patch.pixel(mine.place(round));
          pixel >= 0 && mine.channel < Own::kChannels)
        operands[round].template load<Own>(arguments, pixel, mine.channel);
    }
  }

  INLINE void run(const Arguments& arguments, Shared& shared, const Patch& patch,
                  unsigned turn) const {
    Sums& sums = *reinterpret_cast<Sums*>(shared.sums[kIndex % 2]);
    multiply(shared.rows + Shape::kSourceAt, sums);
    __syncthreads();
    finish(arguments, sums, patch, shared.rows + Shape::kKeptAt);
    if constexpr (Shape::kKept >= 0) {
      __syncthreads();
      if constexpr (kIsCluster)
        exchange(shared.rows + Shape::kKeptAt, shared.arrived[kIndex], turn);
    }
  }

 private:
  static constexpr int kKeptSize = size_of(Own::kOutputs[Shape::kKept > 0 ? Shape::kKept : 0].type);

  INLINE void multiply(const char* source, Sums& all) const {
    const unsigned thread = thread_index(), lane = thread % 32, warp = thread / 32;
    const unsigned split = warp / Shape::kGroups;
    const int first_tile = warp % Shape::kGroups * Shape::kWarpTiles;
    Sum sums[Shape::kWarpTiles][kPixels / 8][4] = {};
#pragma unroll
    for (int i = 0; i < Shape::kWarpSteps; ++i) {
      // Steps past the last have zero weights.
      const unsigned step = min(i * kSplits + split, Shape::kSteps - 1);
      const int row = Shape::kReadsInput ? Patch::tap_row(step / Shape::kTapSteps) : 0;
      const char* start =
          source + row * Shape::kSourcePitch + step % Shape::kTapSteps * 32 + lane / 8 % 2 * 16;
#pragma unroll
      for (int first = 0; first < kPixels; first += 16) {
        const unsigned place = (first + lane / 16 * 8 + lane % 8) % kPixels;
        const char* mine =
            start + (Shape::kReadsInput ? Patch::first_row(place) : place) * Shape::kSourcePitch;
        const uint4 pixels = kPixels > 8 ? load_matrices(mine) : load_two_matrices(mine);
#pragma unroll
        for (int tile = 0; tile < Shape::kWarpTiles; ++tile) {
          multiply_filters_by_pixels<Shape::kOperandType>(sums[tile][first / 8], weights[i][tile],
                                                          {pixels.x, pixels.y});
          if constexpr (kPixels > 8)
            multiply_filters_by_pixels<Shape::kOperandType>(sums[tile][first / 8 + 1],
                                                            weights[i][tile], {pixels.z, pixels.w});
        }
      }
    }

    // The host has ordered the filters so that a lane's two rows are neighbours.
    struct alignas(8) Pair {
      Sum low, high;
    };
#pragma unroll
    for (int tile = 0; tile < Shape::kWarpTiles; ++tile) {
      const int column = 16 * (first_tile + tile) + lane / 4 * 2;
      if (16 * Shape::kGroups * Shape::kWarpTiles > kSlice && column >= kSlice) break;
#pragma unroll
      for (int i = 0; i < kPixels / 4; ++i) {
        const Sum* four = sums[tile][i / 2];
        *reinterpret_cast<Pair*>(&all[split][i / 2 * 8 + lane % 4 * 2 + i % 2][column]) = {
            four[i % 2], four[i % 2 + 2]};
      }
    }
  }

  INLINE void finish(const Arguments& arguments, const Sums& all, const Patch& patch,
                     char* kept) const {
    struct alignas(16) Four {
      Sum of[4];
    };
    const Share mine;
    const int filter = mine.filter, channel = mine.channel;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const unsigned place = mine.place(round);
      if (place >= kPixels) break;
      Four total = *reinterpret_cast<const Four*>(&all[0][place][filter]);
#pragma unroll
      for (int split = 1; split < kSplits; ++split) {
        const Four part = *reinterpret_cast<const Four*>(&all[split][place][filter]);
#pragma unroll
        for (int i = 0; i < 4; ++i) total.of[i] += part.of[i];
      }
      if constexpr (Shape::kCorrectionsAt >= 0)
        total.of[0] += correction.x, total.of[1] += correction.y, total.of[2] += correction.z,
            total.of[3] += correction.w;
      OutputRuns<4, Own> outputs;
      outputs.compute_four(
          arguments, 0,
          {float(total.of[0]), float(total.of[1]), float(total.of[2]), float(total.of[3])}, entries,
          operands[round]);

      const bool has_channels = kSlices * kSlice == Own::kChannels || channel < Own::kChannels;
      if constexpr (Shape::kKept >= 0) {
        // Past the last channel the weights are zero, which cancels any code but not a NaN.
        const Run<4> run = has_channels ? outputs.of[Shape::kKept] : Run<4>{};
        store_words<4 * kKeptSize, 4 * kKeptSize>(
            kept + place * Shape::kKeptPitch + channel * kKeptSize, run.words);
      }
      if (const int pixel = patch.pixel(place); pixel >= 0 && has_channels) {
        outputs.check_halves(arguments, channel);
        outputs.store(arguments, pixel, channel);
      }
    }
  }

  /// Sends this block's slice of the results to the others, and waits for theirs.
  INLINE void exchange(char* kept, Barrier& arrived, unsigned turn) const {
    constexpr unsigned kPieces = kSlice * kKeptSize / 16, kOwn = kPixels * kPieces;
    constexpr unsigned kAll = (kClusterBlocks - 1) * kOwn;
    const unsigned thread = thread_index();
    if (thread == 0) arrived.expect(16 * kAll);
#pragma unroll
    for (unsigned first = 0; first < kAll; first += kThreads) {
      const unsigned item = first + thread, own = item % kOwn;
      if (item >= kAll) break;
      auto* piece = reinterpret_cast<uint4*>(kept + own / kPieces * Shape::kKeptPitch) +
                    blockIdx.y * kPieces + own % kPieces;
      store_to_block((blockIdx.y + 1 + item / kOwn) % kClusterBlocks, piece, *piece, arrived);
    }
    arrived.wait(turn);
  }
};

template <>
struct Stage<kStages> {};

extern "C" __global__ __launch_bounds__(kThreads, kBlocksPerSm) void few_pixels(
    const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(128) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  if constexpr (kIsCluster) {
    // The assembler counts these instructions, and compute-sanitizer tracks only so many barriers.
    if (threadIdx.x == 0)
      for_each_index<kStages>([&]<int kIndex>() { shared.arrived[kIndex].init(1); });
    __syncwarp();
    sync_cluster_barriers();
  }
  Stage<0> stages;
  for_each_index<kStages>([&]<int kIndex>() { stages.Stage<kIndex>::load_constants(arguments); });

  const int tiles = Patch::count(arguments.samples);
  for (unsigned turn = 0, tile = blockIdx.x;; ++turn) {
    const Patch patch(tile, arguments.samples);
    const InputPieces<Product<0>::kSourcePitch> input(arguments, patch, shared.rows);
    // Without the branch, the compiler would put those addresses off until after the wait.
    if (turn == 0) await_previous_kernel();
    input.start_copies();
    for_each_index<kStages>(
        [&]<int kIndex>() { stages.Stage<kIndex>::load_operands(arguments, patch); });
    await_copies<0>();
    __syncthreads();
    for_each_index<kStages>(
        [&]<int kIndex>() { stages.Stage<kIndex>::run(arguments, shared, patch, turn); });

    tile += gridDim.x;
    if (tile >= tiles) return;
    __syncthreads();
    if constexpr (kIsCluster) sync_cluster_barriers();
  }
}
