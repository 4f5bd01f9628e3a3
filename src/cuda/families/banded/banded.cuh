// A depthwise convolution of halves with a large window and stride 1, on the tensor cores.
//
// A word holds two channels of one pixel. In shared memory, each word of the block's channels has a
// plane of its own, which one warp works on. The rows of a product are 16 patches, each four
// outputs wide. Its terms are adjacent words of one input row, and they meet a band matrix of that
// row's taps. The sums then replace the plane, and leave as whole pixels.
#include "device/common/epilogue.cuh"
#include "device/fragments/mma_sync.cuh"

constexpr Type kType = kInput.type;
constexpr Spatial kKernel = kWindow.kernel, kDilation = kWindow.dilation;
constexpr int kRun = 8;  // Channels in a piece of 16 bytes.
constexpr int kThreads = 32 * kWarps, kPieces = kPlanes / 4, kSlice = kPieces * kRun;
constexpr int kTileHeight = kBands * kRows, kTileWidth = 4 * kAcross;

constexpr int rows_under(int outputs) { return outputs + (kKernel.h - 1) * kDilation.h; }

/// Of four words, under a patch.
constexpr int kGroups = ceil_div(4 + (kKernel.w - 1) * kDilation.w, 4);
constexpr Spatial kStage{1, rows_under(kTileHeight), kTileWidth - 4 + 4 * kGroups};

using Plane = unsigned[kPlaneWords];

/// Where one of the 16 patches starts in its tile.
INLINE Position corner_of(unsigned patch) {
  const Position place = position_of(patch, {1, kBands, kAcross});
  return {place.sample, 0, place.h * kRows, 4 * place.w};
}

/// A lane's part of the band matrices of one plane. The weights are the plane's words, by column of
/// taps and then by row.
struct Bands {
  static constexpr int kColumnWords = ceil_div(kKernel.h, 4) * 4;

  unsigned columns[kGroups][kColumnWords];

  INLINE Bands(const Arguments& arguments, int plane) {
    const int output = threadIdx.x % 32 / 8, channel = threadIdx.x / 4 % 2;
    const unsigned mask = 0xffffu << 16 * channel;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const unsigned distance = 4 * group + threadIdx.x % 4 - output;
      const unsigned tap = distance / kDilation.w;
      const bool has_tap = distance % kDilation.w == 0 && tap < kKernel.w;
      load_words<4 * kColumnWords, 16>(
          arguments.weights + 4 * kColumnWords * (plane * kKernel.w + (has_tap ? tap : 0)),
          columns[group]);
#pragma unroll
      for (unsigned& word : columns[group]) word &= has_tap ? mask : 0;
    }
  }
};

/// A thread takes one piece of every kRowStep-th pixel in a column, so that its addresses differ by
/// constants. All its loads are under way before the first store.
INLINE void load_planes(const Arguments& arguments, Position tile, int channel, Plane* planes) {
  constexpr int kColumns = kSamples * kStage.w, kRowStep = kThreads / kPieces / kColumns;
  constexpr int kTurns = ceil_div(kStage.h, kRowStep);
  const unsigned line = threadIdx.x / kPieces;
  const Position place{int(line % kColumns / kStage.w), 0, int(line / kColumns),
                       int(line % kStage.w)};
  const Position corner = tap_position(kWindow, tile, 0);
  const Position at{tile.sample + place.sample, 0, corner.h + place.h, corner.w + place.w};
  const bool works = place.h < kRowStep;
  const bool has_column = works && at.sample < arguments.samples &&
                          unsigned(at.w) < kInput.size.w && channel < kInput.channels;
  const auto has_row = [&](int turn) {
    return (turn + 1) * kRowStep <= kStage.h || place.h + turn * kRowStep < kStage.h;
  };
  const auto* first =
      static_cast<const BitsOf<kType>*>(arguments.input) + offset_of<kInput>(at) + channel;

  uint4 pieces[kTurns];
  await_previous_kernel();
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    pieces[turn] = {};
    if (has_column && has_row(turn) && unsigned(at.h + turn * kRowStep) < kInput.size.h)
      pieces[turn] =
          *reinterpret_cast<const uint4*>(first + turn * kRowStep * kInput.height_stride);
  }
  if (!works) return;
  unsigned* words = &planes[threadIdx.x % kPieces * 4]
                           [place.sample * kSampleWords + place.h * kRowWords + place.w];
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    if (!has_row(turn)) continue;
    unsigned* word = words + turn * kRowStep * kRowWords;
    word[0] = pieces[turn].x, word[kPlaneWords] = pieces[turn].y;
    word[2 * kPlaneWords] = pieces[turn].z, word[3 * kPlaneWords] = pieces[turn].w;
  }
}

/// Leaves the sums in the plane: by row, patch and column.
INLINE void convolve(const Bands& bands, Plane& plane) {
  const unsigned lane = threadIdx.x % 32;
  const Position corner = corner_of(min(lane % 16, kSamples * kBands * kAcross - 1));
  const unsigned* first = &plane[corner.sample * kSampleWords + corner.h * kRowWords + corner.w];
  float sums[kRows][4] = {};

#pragma unroll
  for (int input_row = 0; input_row < rows_under(kRows); ++input_row)
#pragma unroll
    for (int group = 0; group < kGroups; group += 2) {
      const bool is_last = group + 1 == kGroups;
      const unsigned* words = first + input_row * kRowWords + 4 * group;
      const uint4 pixels =
          is_last ? load_two_matrices(reinterpret_cast<const char*>(words))
                  : load_matrices(reinterpret_cast<const char*>(words + lane / 16 * 4));
#pragma unroll
      for (int tap_row = 0; tap_row < kKernel.h; ++tap_row) {
        const int row = input_row - tap_row * kDilation.h;
        if (row < 0 || row >= kRows) continue;
        if (is_last)
          multiply_half<kType>(sums[row], pixels.x, pixels.y, bands.columns[group][tap_row]);
        else
          multiply_matrices<kType>(
              sums[row], pixels,
              {bands.columns[group][tap_row], bands.columns[group + 1][tap_row]});
      }
    }

  __syncwarp();
#pragma unroll
  for (int half = 0; half < 2 * kRows; ++half)
    reinterpret_cast<float2*>(plane)[32 * half + lane] = {sums[half / 2][half % 2 * 2],
                                                          sums[half / 2][half % 2 * 2 + 1]};
}

/// The epilogue, for the thread's run of channels in its share of the pixels.
INLINE void finish(const Arguments& arguments, Position tile, int channel, const Plane* planes) {
  TableEntries entries[kRun / 4];
#pragma unroll
  for (int i = 0; i < kRun / 4; ++i)
    entries[i] = table_entries<Epilogue<0>>(arguments.tables + channel + 4 * i, kPaddedChannels);
  __syncthreads();

  constexpr int kRowStep = kThreads / kPieces / 64;
  const unsigned slot = threadIdx.x / kPieces;
  const int first_row = kRowStep > 1 ? slot / 64 : 0;
  const Position corner = corner_of(slot / 4 % 16);
  const Position top{tile.sample + corner.sample, 0, tile.h + corner.h + first_row,
                     tile.w + corner.w + int(slot % 4)};
  if (corner.sample >= kSamples || top.sample >= arguments.samples || top.w >= kWindow.output.w ||
      channel >= kInput.channels)
    return;
  const int rows = min(kRows - first_row, kWindow.output.h - top.h);
  const Plane* own = planes + threadIdx.x % kPieces * 4;
#pragma unroll
  for (int row = 0; row < kRows; row += kRowStep) {
    if (row >= rows) break;
    const Nearby at{unsigned(pixel_at(top, kWindow.output)), row, 0};
    OperandRuns<kRun> operands;
    operands.load(arguments, at, channel);
    OutputRuns<kRun> outputs;
#pragma unroll
    for (int i = 0; i < kRun; i += 4) {
      const float2 low = reinterpret_cast<const float2*>(own[i / 2])[64 * row + slot];
      const float2 high = reinterpret_cast<const float2*>(own[i / 2 + 1])[64 * row + slot];
      outputs.compute_four(arguments, i, {low.x, low.y, high.x, high.y}, entries[i / 4], operands);
    }
    outputs.check_halves(arguments, channel);
    outputs.store(arguments, at, channel);
  }
}

extern "C" __global__ __launch_bounds__(kThreads, kBlocksPerSm) void banded(
    const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(128) char memory[];
  static_assert(kSamples * kSampleWords <= kPlaneWords && kStage.h * kRowWords <= kSampleWords &&
                kStage.w <= kRowWords && 64 * kRows * sizeof(float2) <= sizeof(Plane));
  auto* planes = reinterpret_cast<Plane*>(memory);
  constexpr unsigned kSlices = kPaddedChannels / kSlice;
  const int slice = blockIdx.x % kSlices, warp = threadIdx.x / 32;
  const Position place = position_of(blockIdx.x / kSlices, kTiles);
  const Position tile{place.sample * kSamples, 0, place.h * kTileHeight, place.w * kTileWidth};
  const int channel = slice * kSlice + threadIdx.x % kPieces * kRun;

  Bands bands(arguments, slice * kPlanes + warp);
  load_planes(arguments, tile, channel, planes);
  __syncthreads();
#pragma unroll 1
  for (int plane = warp; plane < kPlanes; plane += kWarps) {
    convolve(bands, planes[plane]);
    if (kWarps < kPlanes && plane + kWarps < kPlanes)
      bands = Bands(arguments, slice * kPlanes + plane + kWarps);
  }
  finish(arguments, tile, channel, planes);
}
