// The epilogue alone, on the elements of any view.
#include "common/run_per_thread.cuh"

extern "C" __global__ __launch_bounds__(kThreads) void pointwise(
    const __grid_constant__ Arguments arguments) {
  const u64 block = arguments.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const RunOfOutput mine = run_of_output(arguments, block * kThreads + threadIdx.x);
  await_previous_kernel();
  if (!mine.exists) return;

  const Run<kRun> run =
      load_run<kInput, kRun>(arguments.input, offset_of<kInput>(mine.pixel), mine.channel);
  float sources[kRun];
#pragma unroll
  for (int i = 0; i < kRun; ++i) sources[i] = run.value<kInput.type>(i);
  finish_run(arguments, mine.pixel, mine.channel, sources);
}
