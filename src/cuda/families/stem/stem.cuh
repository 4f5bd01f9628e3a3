// A convolution of few input channels, with the input's conversion and a max-pool fused.
//
// For each tile, a block turns the input into cells (cells.cuh), multiplies them as one long line
// of rows of kPitch cells, and either stores the results or keeps them in shared memory to pool
// them. Several blocks share a multiprocessor, so that these phases overlap.
#include "device/fragments/moments.cuh"
#include "families/stem/cell_products.cuh"

using Own = Epilogue<Product::kFirstStage>;
using StemMoments = Moments<Product, 4 * kGroups>;

constexpr int kRun = Product::kRun, kCells = (kTile.h + kCellTaps.h - 1) * kPitch;
constexpr int kTileFragments = ceil_div(kTile.h * kPitch, 64);

constexpr View kOutput = kOutputs[0];
constexpr int kResultBytes = kTileFilters * size_of(kOutput.type);

struct Shared {
  char results[kPooled ? kTile.h * kPitch * kResultBytes + 128 : 16];
  // Not last: compute-sanitizer takes a product to read 2,048 adjacent bytes, though the two halves
  // of these operands overlap.
  Planes planes;
  CellProducts::Constants constants;
  StemMoments::Shared moments;

  /// Odd lines of 128 bytes swap their halves, so that pixels two apart use different banks.
  INLINE char* result(int cell, int channel) {
    const unsigned byte = cell * kResultBytes + channel * size_of(kOutput.type);
    return results + (byte ^ (byte >> 1 & 64));
  }
};
static_assert(sizeof(Shared) <= kSharedBytes);

/// A thread meets the same channels in every fragment, so it keeps their table entries.
struct TablesInRegisters {
  TableEntries of[kTileFilters / (4 * kRun)][kRun / 4];

  INLINE explicit TablesInRegisters(const Tables& tables) {
#pragma unroll
    for (int i = 0; i < kTileFilters / 16; ++i)
      of[i / (kRun / 4)][i % (kRun / 4)] = tables.entries(0, 4 * i);
  }
  INLINE TableEntries entries(int span, int first) const { return of[span][first / 4]; }
};

INLINE void load_cells(const Arguments& arguments, Shared& shared, Position origin) {
  const int depth = origin.d * kWindow.stride.d - kWindow.pad_before.d;
#pragma unroll 1
  for (unsigned first = threadIdx.x; first < kCells; first += kCellsInFlight * kThreads) {
    Cell cells[kCellsInFlight];
#pragma unroll
    for (int i = 0; i < kCellsInFlight; ++i) {
      const unsigned cell = min(first + i * kThreads, kCells - 1);
      cells[i].load(arguments.input,
                    {origin.sample, depth,
                     (origin.h + int(cell / kPitch) - kCellsBefore.h) * kWindow.stride.h,
                     (origin.w + int(cell % kPitch) - kCellsBefore.w) * kWindow.stride.w});
    }
#pragma unroll
    for (int i = 0; i < kCellsInFlight; ++i) {
      if (first + i * kThreads >= kCells) break;
      if constexpr (kChecksInput) arguments.check_half(cells[i].largest());
#pragma unroll
      for (int plane = 0; plane < kPlanes; ++plane)
        shared.planes[plane][first + i * kThreads] = cells[i].plane(plane);
    }
  }
  if constexpr (kOnWgmma) fence_for_async_units();
}

/// Starts a later tile's rows on their way into L2, so that memory works while this one is
/// convolved.
INLINE void prefetch_cells(const Arguments& arguments, Position origin) {
  constexpr int kRows = (kTile.h + kCellTaps.h - 1) * kCellRows;
  const int left = (origin.w - kCellsBefore.w) * kCellWidth;
  const int begin = max(left, 0), end = min(left + kPitch * kCellWidth, kWindow.input.w);
  // The lanes of a warp take turns at this instruction, so neighbouring rows go to different warps.
#pragma unroll 1
  for (unsigned i = threadIdx.x % 32 * (kThreads / 32) + threadIdx.x / 32; i < kRows;
       i += kThreads) {
    const Position corner{origin.sample, origin.d * kWindow.stride.d - kWindow.pad_before.d,
                          (origin.h + int(i / kCellRows) - kCellsBefore.h) * kWindow.stride.h,
                          begin};
    const Position at = Cell::position(corner, i % kCellRows, 0);
    if (!is_inside(at, kWindow.input) || end <= begin) continue;
    const auto* first = static_cast<const BitsOf<kInput.type>*>(arguments.input) +
                        offset_of<kInput>(at) +
                        i % kCellRows / kWindow.stride.h % kInput.channels * kInput.channel_stride;
    prefetch_bytes(first, first + (end - begin));
  }
}

INLINE void convolve(const Arguments& arguments, Shared& shared, Position origin,
                     StemMoments& moments) {
  const TablesInRegisters tables(shared.constants.tables);
#pragma unroll 1
  for (int fragment = warp_index() / 4; fragment < kTileFragments; fragment += kGroups) {
    CellFragments mine;
    CellProducts::start(mine, shared.planes, 64 * fragment, shared.constants);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const unsigned cell = fragment * 64 + mine.place_of(row), h = cell / kPitch,
                     w = cell % kPitch;
      const Position at{origin.sample, origin.d, origin.h + int(h), origin.w + int(w)};
      // A branch here would hold up the products that are running.
      const bool exists = (h < kTile.h) & (w < kTile.w) & (unsigned(at.h) < kWindow.output.h) &
                          (unsigned(at.w) < kWindow.output.w);
      mine.pixels[row] = pixel_at(at, kWindow.output) | (exists ? 0 : -1);
    }
    mine.load_operands(arguments, blockIdx.y);
    if constexpr (kOnWgmma) mine.await_sums();
    if constexpr (kPooled) {
      mine.finish(arguments, tables, blockIdx.y,
                  [&](int row, int, int channel, const OutputRuns<kRun, Own>& outputs) {
                    store_words<16, 16>(
                        shared.result(fragment * 64 + mine.place_of(row), channel % kTileFilters),
                        outputs.of[0].words);
                  });
    } else {
      mine.finish(arguments, tables, blockIdx.y,
                  [&](int row, int span, int channel, const OutputRuns<kRun, Own>& outputs) {
                    outputs.store(arguments, mine.pixels[row], channel);
                    moments.add(span, outputs);
                  });
    }
  }
}

/// The running maximum of the elements packed in a word.
struct PackedMaximum {
  // A maximum of 16-bit integers gets the high byte right whatever the low one holds, so the low
  // bytes are shifted up into a second word.
  unsigned high, low;
  static constexpr bool kIsSigned = kOutput.type != Type::u8;

  INLINE explicit PackedMaximum(unsigned word = 0) : high(word), low(word << 8) {}

  static INLINE unsigned larger(unsigned a, unsigned b) {
    if constexpr (kOutput.type == Type::f32)
      return __float_as_uint(fmaxf(__uint_as_float(a), __uint_as_float(b)));
    else if constexpr (is_half(kOutput.type))
      return larger_halves<kOutput.type>(a, b);
    else if constexpr (QFUSE_SM < 90)
      return kIsSigned ? __vmaxs2(a, b) : __vmaxu2(a, b);
    else if constexpr (kIsSigned)
      asm("max.s16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else
      asm("max.u16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }
  INLINE void add(unsigned word) { high = larger(high, word), low = larger(low, word << 8); }
  INLINE unsigned word() const {
    return is_quantized(kOutput.type)
               ? in_integer_order<kOutput.type>(__byte_perm(low, high, 0x7351))
               : high;
  }
};

/// `first` is the tile's first pooled pixel, `origin` its first convolved one.
INLINE void pool(const Arguments& arguments, Shared& shared, Position first, Position origin) {
  constexpr int kRuns = kTileFilters / kRun;
  for (unsigned item = threadIdx.x; item < volume(kOutputTile) * kRuns; item += kThreads) {
    const Position in_tile = position_of(item / kRuns, kOutputTile);
    const Position at{first.sample, first.d, first.h + in_tile.h, first.w + in_tile.w};
    const int channel = item % kRuns * kRun;
    if (!is_inside(at, kPool.output) || blockIdx.y * kTileFilters + channel >= Own::kChannels)
      continue;
    PackedMaximum maxima[4];
#pragma unroll
    for (int tap = 0; tap < volume(kPool.kernel); ++tap) {
      // A tap in the padding is moved onto the border, which the window covers anyway.
      const Position from = tap_position(kPool, at, tap);
      const int h = min(max(from.h, 0), kPool.input.h - 1) - origin.h;
      const int w = min(max(from.w, 0), kPool.input.w - 1) - origin.w;
      unsigned words[4];
      load_words<16, 16>(shared.result(h * kPitch + w, channel), words);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const unsigned word = in_integer_order<kOutput.type>(words[i]);
        if (tap == 0)
          maxima[i] = PackedMaximum(word);
        else
          maxima[i].add(word);
      }
    }
    const Run<kRun> run{{maxima[0].word(), maxima[1].word(), maxima[2].word(), maxima[3].word()}};
    store_run<kOutput>(arguments.output(0), offset_of<kOutput>(at),
                       blockIdx.y * kTileFilters + channel, run);
  }
}

extern "C" __global__ __launch_bounds__(kThreads, kBlocksPerSm) void stem(
    const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(128) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  shared.constants.load(arguments);
  arguments.copy_lookups();
  StemMoments moments(shared.moments, blockIdx.x, gridDim.x);
  await_previous_kernel();

  const int tiles = arguments.samples * volume(kTiles);
  const auto first_of = [](int tile) {
    const Position at = position_of(tile, kTiles);
    return Position{at.sample, at.d, at.h * kOutputTile.h, at.w * kOutputTile.w};
  };
  for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    // Without a pool, kPool is a window of one tap.
    const Position first = first_of(tile), origin = tap_position(kPool, first, 0);
    moments.close_before(first.sample, arguments, blockIdx.y);
    load_cells(arguments, shared, origin);
    __syncthreads();
    if constexpr (kOnWgmma && is_always(kInput.width_stride, 1))
      if (const int next = tile + gridDim.x; next < tiles)
        prefetch_cells(arguments, tap_position(kPool, first_of(next), 0));
    shared.constants.await();
    convolve(arguments, shared, origin, moments);
    __syncthreads();
    if constexpr (kPooled) pool(arguments, shared, first, origin);
  }
  moments.close_before(arguments.samples, arguments, blockIdx.y);
}
