// Max-pools of growing windows. A block keeps kRun channels of one plane in shared memory, and
// grows the window from each output to the next: along the rows, then along the columns.
#include "device/common/epilogue.cuh"

constexpr Type kType = kInput.type;
constexpr int kWords = kRun * size_of(kType) / 4;
constexpr Size kHeight = kInput.size.h, kWidth = kInput.size.w;

/// The words of a Run that are in use.
struct alignas(4 * kWords) Packed {
  unsigned words[kWords];

  static INLINE Packed of(const Run<kRun>& run) {
    Packed packed;
#pragma unroll
    for (int i = 0; i < kWords; ++i) packed.words[i] = run.words[i];
    return packed;
  }
};

INLINE unsigned larger(unsigned a, unsigned b) {
  if constexpr (kType == Type::i8) return __vmaxs4(a, b);
  if constexpr (kType == Type::u8) return __vmaxu4(a, b);
  if constexpr (is_float8(kType))
    return in_integer_order<kType>(
        __vmaxs4(in_integer_order<kType>(a), in_integer_order<kType>(b)));
  if constexpr (is_half(kType)) return larger_halves<kType>(a, b);
  return __float_as_uint(fmaxf(__uint_as_float(a), __uint_as_float(b)));
}

/// Around `centre`, which is number `index` of a line of kLength pixels that lie kStep apart.
/// Beyond the line's ends it takes those again, which changes no maximum.
template <int kReach, Size kLength, Size kStep>
INLINE Run<kRun> largest(const Packed* centre, int index) {
  Run<kRun> run{};
#pragma unroll
  for (int tap = -kReach; tap <= kReach; ++tap) {
    const Packed next = centre[(min(max(index + tap, 0), kLength - 1) - index) * kStep];
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      run.words[i] = tap == -kReach ? next.words[i] : larger(run.words[i], next.words[i]);
  }
  return run;
}

extern "C" __global__ __launch_bounds__(kThreads) void pyramid(
    const __grid_constant__ Arguments arguments) {
  __shared__ Packed level[kMostPixels], widened[kMostPixels];
  const int pixels = kHeight * kWidth;
  constexpr unsigned kRuns = ceil_div(kInput.channels, kRun);
  const int channel = blockIdx.x % kRuns * kRun;
  const unsigned first = blockIdx.x / kRuns * pixels;
  await_previous_kernel();

  for (unsigned i = threadIdx.x; i < pixels; i += kThreads)
    level[i] =
        Packed::of(load_run<kInput, kRun>(arguments.input, offset_of<kInput>(first + i), channel));
  for_each_index<kOutputCount>([&]<int kIndex>() {
    constexpr View kView = kOutputs[kIndex];
    constexpr Spatial kGrowth = kGrowths[kIndex];
    __syncthreads();
    for (unsigned i = threadIdx.x; i < pixels; i += kThreads)
      widened[i] = Packed::of(largest<kGrowth.w, kWidth, 1>(level + i, remainder_of(i, kWidth)));
    __syncthreads();
    for (unsigned i = threadIdx.x; i < pixels; i += kThreads) {
      const Run<kRun> run = largest<kGrowth.h, kHeight, kWidth>(widened + i, divided(i, kWidth));
      level[i] = Packed::of(run);
      store_run<kView>(arguments.output(kIndex), offset_of<kView>(first + i), channel, run);
    }
  });
}
