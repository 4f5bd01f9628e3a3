// A depthwise convolution on channels-first tensors, on the CUDA cores of any GPU.
//
// A block makes one tile of one filter's output. Its threads stand in kBands bands of kColumns, and
// each makes kRows adjacent rows of kSweeps columns. The block sweeps through the depth: an input
// plane is read once, into the sums of all the output planes that it touches.
//
// Sums of codes are floats too: the host admits only windows for which that is exact.
#include "device/common/launch.cuh"

constexpr int kThreads = kBands * kColumns;

#include "families/planar/planes.cuh"

constexpr int kFilters = kOutputs[0].channels;
constexpr Spatial kKernel = kWindow.kernel, kStride = kWindow.stride, kDilation = kWindow.dilation;
constexpr Spatial kTile{kDepth, kRows* kBands, kSweeps* kColumns};

constexpr int kDepthReach = (kKernel.d - 1) * kDilation.d;
constexpr int kLivePlanes = kDepthReach / kStride.d + 1;
constexpr int kInputRows = (kRows - 1) * kStride.h + (kKernel.h - 1) * kDilation.h + 1;

struct Shared {
  char stages[kStages][kStageRows * kPitch / 16 * 16 + 32];
  /// Stands in for the columns beside the image, so that no read needs a mask.
  char padding_column[(kInputRows - 1) * kPitch / 16 * 16 + 32];
  float weights[ceil_div(volume(kKernel), 4) * 4];  ///< [column][plane][row]
};
static_assert(sizeof(Shared) <= kSharedBytes);

template <Type kType>
INLINE float value_of(BitsOf<kType> bits) {
  return Run<4>{{bits}}.template value<kType>(0);
}

/// An element of the input as it is multiplied.
INLINE float operand_of(Element bits) {
  float x = value_of<kInput.type>(bits);
  constexpr Type kRounding = is_half(kOperandType) ? kOperandType : kInputPassesThrough;
  if constexpr (kRounding != kInput.type) x = round_to_half<kRounding>(x);
  if constexpr (is_code(kOperandType) && !is_code(kInput.type))
    x = saturate_code<kOperandType>(round_and_shift(__fdiv_rn(x, kInputScale), kInputZeroPoint));
  if constexpr (is_float8(kOperandType) && !is_float8(kInput.type))
    x = round_to_float8<kOperandType>(__fdiv_rn(x, kInputScale));
  return kInputZeroPoint != 0 ? x - kInputZeroPoint : x;
}

/// A thread's outputs in the planes that are under way, the newest first.
struct Sums {
  float of[kLivePlanes][kSweeps][kRows] = {};
  float largest_input = 0;  ///< Only with kChecksInput.

  /// Adds an input plane that lies kPhase planes after the start of the newest output's window.
  /// `window` is where the first output's window starts in the stage, and `first_row` and `column`
  /// where in the image.
  template <int kPhase>
  INLINE void add(const Shared& shared, const char* window, int first_row, int column) {
#pragma unroll
    for (int tap_w = 0; tap_w < kKernel.w; ++tap_w)
#pragma unroll
      for (int sweep = 0; sweep < kSweeps; ++sweep) {
        const int across = sweep * kColumns * kStride.w + tap_w * kDilation.w;
        const char* top = unsigned(column + across) < kWindow.input.w
                              ? window + across * kElementBytes
                              : shared.padding_column;
        float x[kInputRows];
#pragma unroll
        for (int row = 0; row < kInputRows; ++row) {
          const Element bits = *reinterpret_cast<const Element*>(top + row * kPitch);
          x[row] = operand_of(bits);
          if (kChecksInput && unsigned(first_row + row) < kWindow.input.h)
            largest_input = fmaxf(largest_input, fabsf(value_of<kInput.type>(bits)));
        }
#pragma unroll
        for (int tap = 0; tap < kKernel.d * kKernel.h; ++tap) {
          const int deep = tap / kKernel.h * kDilation.d, down = tap % kKernel.h * kDilation.h;
          if (deep % kStride.d != kPhase) continue;
          const float weight = shared.weights[tap_w * kKernel.d * kKernel.h + tap];
#pragma unroll
          for (int row = 0; row < kRows; ++row) {
            float& sum = of[deep / kStride.d][sweep][row];
            sum = fmaf(x[row * kStride.h + down], weight, sum);
          }
        }
      }
  }

  /// Drops the oldest plane and starts a new one.
  INLINE void advance() {
#pragma unroll
    for (int age = kLivePlanes - 1; age >= 0; --age)
#pragma unroll
      for (int i = 0; i < kSweeps * kRows; ++i)
        of[age][i / kRows][i % kRows] = age > 0 ? of[age - 1][i / kRows][i % kRows] : 0;
  }
};

/// Runs the epilogue on a thread's rows of one column, which start at `top`.
INLINE void finish(const Arguments& arguments, const float* table, int filter, Position top,
                   const float (&sums)[kRows]) {
  const auto exists = [&](int row) {
    return kWindow.output.h % kRows == 0 || row < kWindow.output.h % kRows ||
           top.h + kRows <= kWindow.output.h;
  };
  const auto offset = [&]<View kView>(int row) {
    return offset_of<kView>(top) + filter * kView.channel_stride + row * kView.height_stride;
  };
  float operands[kRows][at_least_one(kOperandCount)] = {};
  for_each_index<kOperandCount>([&]<int kIndex>() {
    constexpr View kView = kOperands[kIndex];
    const auto* tensor = static_cast<const BitsOf<kView.type>*>(arguments.operand(kIndex));
#pragma unroll
    for (int row = 0; row < kRows; ++row)
      if (exists(row))
        operands[row][kIndex] =
            value_of<kView.type>(tensor[offset.template operator()<kView>(row)]);
  });
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    float results[kOutputCount];
    const float magnitude =
        arguments.run<Epilogue<kStage>>(sums[row], table, operands[row], results);
    if (exists(row)) arguments.check_half(magnitude);
    for_each_index<kOutputCount>([&]<int kIndex>() {
      constexpr View kView = kOutputs[kIndex];
      auto* tensor = static_cast<BitsOf<kView.type>*>(arguments.output(kIndex));
      Run<4> run;
      run.set_four<kView.type>(0, {results[kIndex]});
      if (exists(row)) tensor[offset.template operator()<kView>(row)] = run.bits<kView.type>(0);
    });
  }
}

extern "C" __global__ __launch_bounds__(kThreads, kBlocksPerSm) void planar(
    const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(16) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);

  constexpr Spatial kTiles{ceil_div(kWindow.output.d, kTile.d), ceil_div(kWindow.output.h, kTile.h),
                           ceil_div(kWindow.output.w, kTile.w)};
  const Position tile = position_of(blockIdx.x, kTiles);
  const int filter = unsigned(tile.sample) % kFilters;
  const Position first{int(unsigned(tile.sample) / kFilters), tile.d * kTile.d, tile.h * kTile.h,
                       tile.w * kTile.w};
  const int depth =
      kWindow.output.d % kDepth == 0 ? kDepth : min(kDepth, kWindow.output.d - first.d);
  const Planes planes(arguments.input, filter / (kFilters / kInput.channels),
                      tap_position(kWindow, first, 0), (depth - 1) * kStride.d + kDepthReach + 1);

  const int band_row = threadIdx.x / kColumns * kRows;
  const int top = first.h + band_row, left = first.w + threadIdx.x % kColumns;
  const int column = left * kStride.w - kWindow.pad_before.w;
  const int window = band_row * kStride.h * kPitch + (column - planes.first_column) * kElementBytes;

  await_previous_kernel();
  const auto start_loading = [&](unsigned plane) {
    if (planes.has(plane)) planes.load(plane, shared.stages[plane % kStages]);
    commit_copies();
  };
#pragma unroll 1
  for (int plane = 0; plane < kPlanesAhead; ++plane) start_loading(plane);

  float table[at_least_one(Epilogue<kStage>::kTableCount)];
#pragma unroll
  for (int t = 0; t < Epilogue<kStage>::kTableCount; ++t)
    table[t] = arguments.tables[t * kFilters + filter];
  for (int tap = threadIdx.x; tap < volume(kKernel); tap += kThreads)
    shared.weights[tap] =
        reinterpret_cast<const float*>(arguments.weights)[i64(filter) * volume(kKernel) + tap];
  for (int row = threadIdx.x; row < kInputRows; row += kThreads)
    *reinterpret_cast<Element*>(shared.padding_column + row * kPitch) = Element(kPadding);

  Sums sums;
#pragma unroll 1
  for (int newest = 0; newest < depth + kLivePlanes - 1; ++newest) {
    for_each_index<kStride.d>([&]<int kPhase>() {
      const unsigned plane = newest * kStride.d + kPhase;
      await_copies<kPlanesAhead - 1>();
      __syncthreads();  // This plane has arrived, and the stage of the one before it is free.
      start_loading(plane + kPlanesAhead);
      if (planes.has(plane))
        sums.add<kPhase>(shared, shared.stages[plane % kStages] + planes.shift(plane) + window,
                         top * kStride.h - kWindow.pad_before.h, column);
    });
    const int oldest = newest - (kLivePlanes - 1);
#pragma unroll
    for (int sweep = 0; sweep < kSweeps; ++sweep) {
      const Position at{first.sample, first.d + oldest, top, left + sweep * kColumns};
      if (oldest >= 0 && at.h < kWindow.output.h && at.w < kWindow.output.w)
        finish(arguments, table, filter, at, sums.of[kLivePlanes - 1][sweep]);
    }
    sums.advance();
  }
  if constexpr (kChecksInput) arguments.check_half(sums.largest_input);
}
