// Two 1x1 convolutions with a wide tensor between them, perhaps after a prologue. A warpgroup keeps
// 64 pixels in shared memory. It computes one slice of their hidden channels after the other, and
// at once adds that slice's share to the results, which stay in registers.
//
// The weights and tables hold those of the first product, then those of the second. The
// prologue's tables come before both.
#include "device/fragments/prologue.cuh"
#include "device/hopper/wgmma.cuh"
#include "families/mlp/weight_ring.cuh"

using HiddenSums = GroupFragments<Hidden, 1>;
using ResultSums = GroupFragments<Result, 1>;
using HiddenEpilogue = Epilogue<Hidden::kFirstStage>;
using Ring = WeightRing<kStages, Hidden::kFilterTiles>;

constexpr int kSlices = Hidden::kFilterTiles;
constexpr int kSliceBytes = Hidden::kTileFilters * size_of(Result::kOperandType);
constexpr int kHiddenSlabBytes = Hidden::kTileFilters * kRowBytes;
constexpr int kResultSlabBytes = Result::kTileFilters * kSliceBytes;

struct MlpMemory {
  alignas(1024) char pixels[kGroups][64 * kRowBytes];
  alignas(1024) char hidden_weights[kStages * kHiddenSlabBytes];
  alignas(1024) char result_weights[kStages * kResultSlabBytes];
  TileTables<Hidden> hidden_tables[kSlices];
  TileTables<Result> result_tables;
  Ring::Shared hidden_ring, result_ring;
  Barrier tables_arrived;

  INLINE void load_tables(const Arguments& arguments) {
    constexpr int kHiddenBytes = kSlices * TileTables<Hidden>::kBytes;
    constexpr int kResultBytes = TileTables<Result>::kBytes;
    const float* tables = arguments.tables + kPrologueEntries;
    tables_arrived.init(1);
    fence_for_async_units();
    tables_arrived.expect(kHiddenBytes + kResultBytes);
    if (kHiddenBytes > 0) copy_bytes(hidden_tables, tables, kHiddenBytes, tables_arrived);
    if (kResultBytes > 0)
      copy_bytes(&result_tables, tables + kHiddenBytes / 4, kResultBytes, tables_arrived);
  }
};

/// A thread's two pixels on their way into shared memory, as chunks of 64 swizzled rows.
struct StagedRows {
  const Arguments& arguments;
  char* tile;
  int pixels[2];
  RowChecks<2> checks;

  INLINE void store(const Run<kInputRun>& run, int row, int span) {
    constexpr int kSize = size_of(Hidden::kOperandType), kRunBytes = kInputRun * kSize;
    const unsigned channel = channel_in_span<kInputRun>(span), byte = channel * kSize;
    const unsigned start = HiddenSums::place_of(row) * kChunkBytes;
    if (4 * (span + 1) * kInputRun <= kInput.channels || channel < kInput.channels)
      store_words<kRunBytes, kRunBytes>(tile + byte / kChunkBytes * (64 * kChunkBytes) + start +
                                            (byte % kChunkBytes ^ start / 128 * 16 % kChunkBytes),
                                        run.words);
  }

  template <class Own>
  INLINE void deliver(const OutputRuns<kInputRun, Own>& outputs, int row, int span) {
    checks.add<Own::kChannels % (4 * kInputRun) == 0>(row, outputs,
                                                      channel_in_span<kInputRun>(span));
    store(outputs.of[0], row, span);
  }

  INLINE void fill() {
    if constexpr (Hidden::kFirstStage > 0) {
      run_prologue(*this);
      checks.report(arguments, pixels);
    } else {
      Run<kInputRun> runs[2][kInputSpans];
#pragma unroll
      for (int i = 0; i < 2 * kInputSpans; ++i)
        runs[i % 2][i / 2] = load_input_run(arguments, pixels[i % 2], i / 2);
#pragma unroll
      for (int i = 0; i < 2 * kInputSpans; ++i) store(runs[i % 2][i / 2], i % 2, i / 2);
    }
    fence_for_async_units();
  }
};

/// A thread's share of 64 pixels on their way through both products.
struct MlpRows {
  const Arguments& arguments;
  MlpMemory& shared;
  const Ring &hidden_ring, &result_ring;
  const Descriptor pixels;
  HiddenSums hidden = {};
  ResultSums result = {};
  unsigned words[2][kSliceBytes / 16];  ///< The slice, as the left side of the second product.
  RowChecks<2> checks;

  INLINE void multiply_hidden(unsigned slab) {
    const Descriptor filters =
        Descriptor::swizzled<kChunkBytes>(shared.hidden_weights, 8 * kChunkBytes) + slab;
#pragma unroll
    for (int byte = 0; byte < kRowBytes; byte += 32) {
      const int chunk = byte / kChunkBytes * kChunkBytes, in_chunk = byte % kChunkBytes;
      Hidden::wgmma(hidden.sums[0], (pixels + (64 * chunk + in_chunk)).bits(),
                    (filters + (Hidden::kTileFilters * chunk + in_chunk)).bits(), byte > 0);
    }
  }

  INLINE void multiply_result(unsigned slab, bool accumulates) {
    const Descriptor filters =
        Descriptor::swizzled<kSliceBytes>(shared.result_weights, 8 * kSliceBytes) + slab;
#pragma unroll
    for (int step = 0; step < kSliceBytes / 32; ++step) {
      const unsigned left[4] = {words[0][2 * step], words[1][2 * step], words[0][2 * step + 1],
                                words[1][2 * step + 1]};
      Result::wgmma(result.sums[0], left, (filters + 32 * step).bits(), accumulates || step > 0);
    }
  }

  INLINE void finish_slice(int slice) {
    constexpr int kWords = Hidden::kRun * size_of(Result::kOperandType) / 4;
#pragma unroll
    for (int span = 0; span < HiddenSums::kSpans; ++span) {
      OutputRuns<Hidden::kRun, HiddenEpilogue> outputs[2];
      // The second product's corrections take the place of the first slices.
      hidden.compute_span(arguments, shared.hidden_tables[slice], kCorrectedSlices + slice, span,
                          outputs);
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        checks.add<true>(row, outputs[row], 0);
#pragma unroll
        for (int word = 0; word < kWords; ++word) {
          words[row][span * kWords + word] = outputs[row].of[0].words[word];
          // The compiler must not compute an operand between the fence and its product.
          asm volatile("" : "+r"(words[row][span * kWords + word]));
        }
      }
    }
  }

  /// `warps` of the block have pixels in this round.
  INLINE void run(unsigned first_turn, int warps) {
    const unsigned first_slab = hidden_ring.await(first_turn);
    begin_products();
    multiply_hidden(first_slab);
    commit_products();
    hidden.await_sums();
    hidden_ring.release(first_turn, warps);
    shared.tables_arrived.wait(0);
#pragma unroll 1
    for (int slice = 0; slice < kSlices - 1; ++slice) {
      const unsigned turn = first_turn + slice;
      finish_slice(slice);
      const unsigned result_slab = result_ring.await(turn), slab = hidden_ring.await(turn + 1);
      begin_products();
      multiply_result(result_slab, slice > 0);
      multiply_hidden(slab);
      commit_products();
      hidden.await_sums();
      result.await_sums();
      result_ring.release(turn, warps);
      hidden_ring.release(turn + 1, warps);
    }
    finish_slice(kSlices - 1);
    checks.report(arguments, result.pixels);
    const unsigned last_slab = result_ring.await(first_turn + kSlices - 1);
    begin_products();
    multiply_result(last_slab, kSlices > 1);
    commit_products();
    result.await_sums();
    result_ring.release(first_turn + kSlices - 1, warps);
    result.load_operands(arguments, 0);
    result.finish(arguments, shared.result_tables, 0);
  }
};

INLINE void sync_group(int group) { asm volatile("bar.sync %0, 128;" ::"r"(group + 1) : "memory"); }

extern "C" __global__ __launch_bounds__(128 * kGroups,
                                        1) void mlp(const __grid_constant__ Arguments arguments) {
  static_assert(sizeof(MlpMemory) <= kSharedBytes);
  extern __shared__ __align__(1024) char memory[];
  MlpMemory& shared = *reinterpret_cast<MlpMemory*>(memory);
  const int warp = warp_index(), group = warp / 4;
  const int pixels = arguments.samples * volume(kInput.size), tiles = ceil_div(pixels, 64);
  const int own_tiles = ceil_div(tiles - blockIdx.x, gridDim.x);
  const unsigned turns = ceil_div(own_tiles, kGroups) * kSlices;
  const Ring hidden_ring{shared.hidden_ring, shared.hidden_weights, arguments.weights,
                         kHiddenSlabBytes, turns};
  const Ring result_ring{shared.result_ring, shared.result_weights,
                         arguments.weights + kSlices * kHiddenSlabBytes, kResultSlabBytes, turns};
  if (warp == 0 && elect_one()) hidden_ring.start();
  if (warp == 1 && elect_one()) result_ring.start();
  if (warp == 2 && elect_one()) shared.load_tables(arguments);
  __syncthreads();

  const auto pixel_of = [&](int own_tile, int row) {
    const int tile = own_tile * gridDim.x + blockIdx.x;
    const int pixel =
        (arguments.backwards ? tiles - 1 - tile : tile) * 64 + HiddenSums::place_of(row);
    return tile < tiles && pixel < pixels ? pixel : -1;
  };
  await_previous_kernel();
  for (int round = 0; round * kGroups + group < own_tiles; ++round) {
    const int own_tile = round * kGroups + group;
    StagedRows staged{
        arguments, shared.pixels[group], {pixel_of(own_tile, 0), pixel_of(own_tile, 1)}};
    if (round > 0) sync_group(group);
    staged.fill();
    MlpRows rows{arguments, shared, hidden_ring, result_ring,
                 Descriptor::swizzled<kChunkBytes>(staged.tile, 8 * kChunkBytes)};
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      rows.result.pixels[row] = staged.pixels[row];
      prefetch_pixel<kInput>(arguments.input, pixel_of(own_tile + kGroups, row));
      prefetch_operands_of<Epilogue<Result::kFirstStage>>(arguments, staged.pixels[row]);
    }
    sync_group(group);
    rows.run(round * kSlices, 4 * min(kGroups, own_tiles - round * kGroups));
  }
}
