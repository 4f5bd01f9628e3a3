// Maximum and average pools of any window. kLanes lanes of a warp share the taps of one run, so
// that a global pool, with few outputs and many taps, still fills the GPU.
#include "device/common/run_per_thread.cuh"

using Sum = SumOf<kInput.type>;

INLINE int combine(int a, int b) { return kMaximum ? max(a, b) : a + b; }
INLINE float combine(float a, float b) { return kMaximum ? fmaxf(a, b) : a + b; }

INLINE Sum identity() {
  if constexpr (!kMaximum)
    return 0;
  else if constexpr (is_code(kInput.type))
    return -128;
  else
    return -__uint_as_float(0x7f800000);
}

/// In ceil mode a window may reach past the padding, and those taps never count.
INLINE bool is_counted(Position at) {
  if constexpr (!kCountPadding) return is_inside(at, kWindow.input);
  return at.d < kWindow.input.d + kWindow.pad_after.d &&
         at.h < kWindow.input.h + kWindow.pad_after.h &&
         at.w < kWindow.input.w + kWindow.pad_after.w;
}

extern "C" __global__ __launch_bounds__(kThreads) void pooling(
    const __grid_constant__ Arguments arguments) {
  constexpr int kRunsPerWarp = 32 / kLanes;
  const int lane = threadIdx.x % 32, first_tap = lane / kRunsPerWarp;
  const RunOfOutput mine =
      run_of_output(arguments, thread_in_grid() / 32 * kRunsPerWarp + lane % kRunsPerWarp);
  const Position output = position_of(mine.pixel, kWindow.output);
  Sum totals[kRun];
#pragma unroll
  for (Sum& total : totals) total = identity();
  int counted = 0;
  await_previous_kernel();

  // Loading a whole batch of taps before using the first keeps them all in flight.
  constexpr int kBatch =
      is_fixed(kWindow.kernel) ? smaller(ceil_div(volume(kWindow.kernel), kLanes), 9) : 9;
  const int taps = volume(kWindow.kernel);
  for (int batch = first_tap; batch < taps; batch += kBatch * kLanes) {
    Run<kRun> runs[kBatch];
    bool loaded[kBatch];
#pragma unroll
    for (int j = 0; j < kBatch; ++j) {
      const int tap = batch + j * kLanes;
      const Position at = tap_position(kWindow, output, tap);
      counted += tap < taps && is_counted(at);
      loaded[j] = mine.exists && tap < taps && is_inside(at, kWindow.input);
      if (loaded[j])
        runs[j] = load_run<kInput, kRun>(arguments.input, offset_of<kInput>(at), mine.channel);
    }
#pragma unroll
    for (int j = 0; j < kBatch; ++j) {
      if (!loaded[j]) continue;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if constexpr (is_code(kInput.type))
          totals[i] = combine(totals[i], Sum(runs[j].code<kInput.type>(i) - kZeroPoint));
        else
          totals[i] = combine(totals[i], Sum(runs[j].value<kInput.type>(i)));
      }
    }
  }

#pragma unroll
  for (int distance = kRunsPerWarp; distance < 32; distance *= 2) {
    counted += __shfl_xor_sync(~0u, counted, distance);
#pragma unroll
    for (Sum& total : totals) total = combine(total, __shfl_xor_sync(~0u, total, distance));
  }
  if (!mine.exists || first_tap != 0) return;

  float sources[kRun];
#pragma unroll
  for (int i = 0; i < kRun; ++i)
    sources[i] = kMaximum ? float(totals[i]) : __fdiv_rn(totals[i], max(counted, 1));
  finish_run(arguments, mine.pixel, mine.channel, sources);
}
