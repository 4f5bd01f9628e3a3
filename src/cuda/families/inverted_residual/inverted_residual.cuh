// A 1x1 convolution and the depthwise convolution after it, and then either a second 1x1
// convolution or the sums for a pool.
//
// The first product leaves each thread two channels of a strip of pixels (strips.cuh), so the
// depthwise convolution runs in its registers. Its results pass through shared memory, a chunk at a
// time, where they become whole pixels again. A block has 16 channels for each warp. With a second
// product it has them all, and otherwise further blocks (blockIdx.y) take the rest.
#include "device/fragments/projection.cuh"
#include "families/inverted_residual/strip_taps.cuh"
#include "families/inverted_residual/widening.cuh"

using Tile = Strips<Block>;
using Wide = Epilogue<0>;
using Narrow = Epilogue<1>;
using Taps = StripTaps<Block, Wide::kType>;

constexpr Type kResultType = Narrow::kOutputs[Block::kStagedOutput].type;
constexpr int kThreads = 32 * Block::kWarps, kResultBytes = size_of(kResultType);
/// An odd multiple of 16, so that the eight rows of a matrix lie in different banks.
constexpr int kResultPitch = ceil_div(16 * Block::kWarps * kResultBytes, 32) * 32 + 16;
constexpr int kPixelGroups = ceil_div(Tile::kOutputSlots, 16);
/// Whether all rows are known at compile time, so that padding costs no instructions.
constexpr bool kKnowsRows = Block::kUnrolls && Tile::kTiles.h == 1;
constexpr int kLoadedChunks =
    Tile::kTiles.h == 1 ? smaller(Tile::kChunks, ceil_div(kInput.size.h, Block::kChunkRows))
                        : Tile::kChunks;

using Results = char[16 * kPixelGroups][kResultPitch];

struct Shared {
  InputChunk<Block> inputs[smaller(Block::kStages, kLoadedChunks)];
  Results results[smaller(2, Tile::kChunks)];
};

/// An epilogue for the thread's two channels.
template <class Own>
struct PairEpilogue {
  float tables[2][at_least_one(Own::kTableCount)];

  INLINE float run(const Arguments& arguments, int channel, float source, float* results) const {
    return arguments.run<Own>(source, tables[channel], nullptr, results);
  }
};

/// A thread's two channels of its strip, from the first product's sums to the staged results.
struct ChannelPair {
  const Arguments& arguments;
  const Tile& tile;
  const int first = 16 * (blockIdx.y * Block::kWarps + threadIdx.x / 32) + threadIdx.x % 32 / 4 * 2;
  const int lane = threadIdx.x % 4;
  Taps taps[2];
  PairEpilogue<Wide> wide;
  PairEpilogue<Narrow> narrow;
  int corrections[2];
  float largest[Tile::kOutputColumns] = {};
  int totals[2] = {};

  /// The constants are rows of kPaddedChannels words, in the order in which this reads them.
  static constexpr int kRows = 3 + Taps::kWeights + Wide::kTableCount + Narrow::kTableCount;

  INLINE void load_constants() {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint2* next =
          reinterpret_cast<const uint2*>(arguments.weights + Block::kWideningBytes) + first / 2;
      const auto take = [&] {
        const uint2 both = __ldg(next);
        next += Block::kPaddedChannels / 2;
        return i == 0 ? both.x : both.y;
      };
      corrections[i] = take();
      const unsigned padding = take(), initial = take();
      taps[i].padding = Block::kPadsWithZeros ? 0 : padding;
      taps[i].initial = Block::kPadsWithZeros ? 0 : int(initial);
#pragma unroll
      for (unsigned& weight : taps[i].weights) weight = take();
#pragma unroll
      for (int t = 0; t < Wide::kTableCount; ++t) wide.tables[i][t] = __uint_as_float(take());
#pragma unroll
      for (int t = 0; t < Narrow::kTableCount; ++t) narrow.tables[i][t] = __uint_as_float(take());
    }
  }

  INLINE void add_leading_rows() {
#pragma unroll
    for (int row = 0; row < 2 * Tile::kLeadingRows; ++row) {
      const int phase = row / 2 % Tile::kStride.h;
      if (phase == 0) taps[row % 2].open_row();
      taps[row % 2].add_padding(phase);
    }
  }

  INLINE void add_chunk(const Widening<Block>& product, int chunk, Results& results) {
#pragma unroll
    for (int row = 0; row < Block::kChunkRows; ++row) {
      const int phase = (Tile::kLeadingRows + row) % Tile::kStride.h;
      const bool is_inside = unsigned(tile.input_row(chunk, row)) < kInput.size.h;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (phase == 0) taps[i].open_row();
        if (kKnowsRows && !is_inside) {
          taps[i].add_padding(phase);
        } else {
          unsigned words[Taps::kWords];
          widen_row(product, i, row, is_inside, words);
          taps[i].add_row(words, phase);
        }
      }
      const int output_row = row / Tile::kStride.h;
      const bool exists = tile.has_output_row(chunk, output_row);
      if (row % Tile::kStride.h == Tile::kFirstClosingRow && (exists || !kKnowsRows))
        stage_row(output_row, exists, results);
    }
  }

  INLINE void report_overflows() const {
    bool is_found = false;
#pragma unroll
    for (int column = 0; column < Tile::kOutputColumns; ++column)
      is_found |= tile.has_output_column(lane, column) && overflows_half(largest[column]);
    arguments.report_if(is_found && first < Narrow::kChannels, Fault::overflow);
  }

  /// A tile is one part of plan::PartialSums. It also zeroes its share of those that no tile has.
  INLINE void store_totals() {
    constexpr View kSums = kOutputs[kOutputCount - 1];
    auto* sums = static_cast<float*>(arguments.output(kOutputCount - 1));
    const int sample = tile.sample_of(lane), mine = blockIdx.x % volume(Tile::kTiles);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
#pragma unroll
      for (int step = 1; step < Tile::kSampleLanes; step *= 2)
        totals[i] += __shfl_xor_sync(~0u, totals[i], step);
      if (sample >= tile.samples || first + i >= Narrow::kChannels) continue;
      for (int part = mine + lane % Tile::kSampleLanes * volume(Tile::kTiles); part < kSums.size.w;
           part += Tile::kSampleLanes * volume(Tile::kTiles))
        sums[offset_of<kSums>(Position{sample, 0, 0, part}) + first + i] =
            part == mine ? totals[i] : 0;
    }
  }

 private:
  INLINE bool has_input_column(int column) const {
    constexpr bool kFillsStrips = Tile::kTiles.w == 1 && Block::kHaloColumns == 0 &&
                                  kInput.size.w == Tile::kSampleLanes * Tile::kColumns;
    return kFillsStrips || unsigned(tile.input_column(lane, column)) < kInput.size.w;
  }

  /// Rounds as the tensor between the layers would, except to FP16, whose steps are too fine to
  /// show.
  INLINE void widen_row(const Widening<Block>& product, int channel, int row, bool is_inside,
                        unsigned (&words)[Taps::kWords]) const {
#pragma unroll
    for (int column = 0; column < Tile::kColumns; column += 4) {
      float values[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        auto sum = product.sum(channel, row, column + i);
        if constexpr (Block::kHasZeroPoint) sum += corrections[channel];
        wide.run(arguments, channel, sum, &values[i]);
      }
      Run<4> rounded;
      rounded.set_four<Wide::kType>(0, values);
      unsigned kept = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (has_input_column(column + i)) kept |= 0xffu << 8 * i;
        const float value = Wide::kType == Type::f16 ? values[i] : rounded.value<Wide::kType>(i);
        if constexpr (!is_code(Wide::kType))
          words[column + i] =
              is_inside && has_input_column(column + i) ? __float_as_uint(value) : 0;
      }
      if (!is_inside) kept = 0;
      if constexpr (is_code(Wide::kType))
        words[column / 4] = rounded.words[0] & kept | taps[channel].padding & ~kept;
    }
  }

  template <int kOutput>
  static INLINE Run<4> packed(const float (&values)[4][Narrow::kOutputCount]) {
    Run<4> run;
    run.set_four<Narrow::kOutputs[kOutput].type>(
        0, {values[0][kOutput], values[1][kOutput], values[2][kOutput], values[3][kOutput]});
    return run;
  }

  INLINE void stage_row(int row, bool exists, Results& results) {
#pragma unroll
    for (int column = 0; column < Tile::kOutputColumns; column += 2) {
      float values[4][Narrow::kOutputCount];  // Two channels of two pixels.
#pragma unroll
      for (int pixel = 0; pixel < 2; ++pixel) {
        const float magnitude =
            fmaxf(narrow.run(arguments, 0, taps[0].closed(column + pixel), values[2 * pixel]),
                  narrow.run(arguments, 1, taps[1].closed(column + pixel), values[2 * pixel + 1]));
        if (Narrow::kChecksHalves && exists)
          largest[column + pixel] = fmaxf(largest[column + pixel], finite_magnitude(magnitude));
      }
      if constexpr (Block::kGathersSums)
        add_to_totals(packed<Block::kSummedOutput>(values).words[0], column, exists);
      stage_pixels(packed<Block::kStagedOutput>(values),
                   results[4 * (row * Tile::kOutputColumns + column)]);
    }
  }

  INLINE void add_to_totals(unsigned codes, int column, bool exists) {
    const unsigned pixels = (tile.has_output_column(lane, column) ? 1 : 0) |
                            (tile.has_output_column(lane, column + 1) ? 1 << 16 : 0);
#pragma unroll
    for (int i = 0; i < 2; ++i)
      if (exists)
        totals[i] = dot_product<Narrow::kOutputs[Block::kSummedOutput].type>(codes, pixels << 8 * i,
                                                                             totals[i]);
  }

  /// Into the eight slots from `slots` on, of which each lane of a quad has two.
  INLINE void stage_pixels(const Run<4>& run, char* slots) const {
    char* const warps = slots + threadIdx.x / 32 * 16 * kResultBytes;
    char* const own = warps + 2 * lane * kResultPitch + threadIdx.x % 32 / 4 * 2 * kResultBytes;
    if constexpr (kResultBytes == 2) {
      *reinterpret_cast<unsigned*>(own) = run.words[0];
      *reinterpret_cast<unsigned*>(own + kResultPitch) = run.words[1];
    } else if constexpr (QFUSE_SM >= 90) {
      store_transposed_matrix(warps + threadIdx.x % 8 * kResultPitch, run.words[0]);
    } else {
      *reinterpret_cast<unsigned short*>(own) = run.words[0];
      *reinterpret_cast<unsigned short*>(own + kResultPitch) = run.words[0] >> 16;
    }
  }
};

INLINE void store_results(const Arguments& arguments, const Tile& tile, int chunk,
                          const Results& results) {
  constexpr int kRun = 16 / kResultBytes, kPieces = kThreads / 2 / kRun;
  const unsigned piece = threadIdx.x % kPieces;
  const int channel = 16 * Block::kWarps * blockIdx.y + piece * kRun;
  if (Narrow::kStoredAs[Block::kStagedOutput] < 0 || channel >= Narrow::kChannels) return;
#pragma unroll
  for (int first = 0; first < Tile::kOutputSlots; first += kThreads / kPieces) {
    const unsigned slot = first + threadIdx.x / kPieces;
    const int pixel = tile.output_pixel(chunk, slot);
    if (pixel < 0) continue;
    OutputRuns<kRun, Narrow> outputs;
    load_words<16, 16>(&results[slot][16 * piece], outputs.of[Block::kStagedOutput].words);
    outputs.store(arguments, unsigned(pixel), channel);
  }
}

/// What follows the depthwise convolution. `Config` is that of the second product, if there is one.
template <class Config, bool = Block::kProjects>
struct Tail {
  INLINE void load_constants(const Arguments&, const char*) {}
  INLINE void run(const Arguments& arguments, const Tile& tile, int chunk, const Results& results) {
    store_results(arguments, tile, chunk, results);
  }
};

template <class Config>
struct Tail<Config, true> {
  static constexpr int kTiles = Config::kFilterTiles;
  Projection<Config, ceil_div(Narrow::kChannels* kResultBytes, 32), kTiles> projection;

  INLINE void load_constants(const Arguments& arguments, const char* weights) {
    projection.template load<kThreads>(arguments, weights, 0);
  }

  INLINE void run(const Arguments& arguments, const Tile& tile, int chunk, const Results& results) {
#pragma unroll 1
    for (unsigned task = threadIdx.x / 32; task < kPixelGroups * kTiles; task += Block::kWarps) {
      const unsigned first = task / kTiles * 16, slot = first + threadIdx.x % 32 / 4;
      const int pixels[2] = {tile.output_pixel(chunk, slot), tile.output_pixel(chunk, slot + 8)};
      if (__any_sync(~0u, (pixels[0] & pixels[1]) >= 0))
        projection.template run<kResultPitch>(arguments, results[first], pixels, 0, task % kTiles);
    }
  }
};

extern "C" __global__ __launch_bounds__(kThreads, Block::kBlocksPerSm) void inverted_residual(
    const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(128) char memory[];
  static_assert(sizeof(Shared) + sizeof(Tail<Product>) <= kSharedBytes);
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  auto& tail = *reinterpret_cast<Tail<Product>*>(memory + sizeof(Shared));
  const Tile tile{arguments.samples};
  tail.load_constants(arguments, arguments.weights + Block::kWideningBytes +
                                     ChannelPair::kRows * 4 * Block::kPaddedChannels);
  Widening<Block> product(arguments.weights, blockIdx.y * Block::kWarps + threadIdx.x / 32);
  ChannelPair pair{arguments, tile};
  pair.load_constants();
  pair.add_leading_rows();

  constexpr unsigned kStages = sizeof(shared.inputs) / sizeof(shared.inputs[0]);
  const auto start_loading = [&](int chunk) {
    if (chunk < kLoadedChunks) shared.inputs[chunk % kStages].load(arguments, tile, chunk);
    commit_copies();
  };
  await_previous_kernel();
#pragma unroll 1
  for (int chunk = 0; chunk < Block::kStages; ++chunk) start_loading(chunk);
  await_copies<Block::kStages - 1>();
  product.publish_copies();
  __syncthreads();

#pragma unroll(Block::kUnrolls ? Tile::kChunks : 1)
  for (int chunk = 0; chunk < Tile::kChunks; ++chunk) {
    if (!kKnowsRows || chunk < kLoadedChunks) product.multiply(shared.inputs[chunk % kStages]);
    pair.add_chunk(product, chunk, shared.results[chunk % 2]);
    await_copies<Block::kStages - 2>();
    if (chunk + 1 < kLoadedChunks) product.publish_copies();
    __syncthreads();  // The results are whole, the next chunk has arrived, and this one is free.
    start_loading(chunk + Block::kStages);
    tail.run(arguments, tile, chunk, shared.results[chunk % 2]);
  }
  if constexpr (Narrow::kChecksHalves) pair.report_overflows();
  if constexpr (Block::kGathersSums) pair.store_totals();
}
