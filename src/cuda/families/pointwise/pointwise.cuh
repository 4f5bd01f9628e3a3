// The epilogue alone, on the elements of any view. A thread loads its kBatch runs before it
// finishes the first, which keeps enough bytes in flight where runs are short.
#include "device/common/run_per_thread.cuh"

extern "C" __global__ __launch_bounds__(kThreads) void pointwise(
    const __grid_constant__ Arguments arguments) {
  const u64 block = arguments.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  RunOfOutput mine[kBatch];
#pragma unroll
  for (int j = 0; j < kBatch; ++j)
    mine[j] = run_of_output(arguments, (block * kBatch + j) * kThreads + threadIdx.x);
  await_previous_kernel();

  Run<kRun> runs[kBatch];
  OperandRuns<kRun> operands[kBatch];
#pragma unroll
  for (int j = 0; j < kBatch; ++j) {
    // Pixel 0 stands in for one past the end, so that no branch separates the loads.
    const unsigned pixel = mine[j].exists ? mine[j].pixel : 0;
    runs[j] = load_run<kInput, kRun>(arguments.input, offset_of<kInput>(pixel), mine[j].channel);
    operands[j].load(arguments, pixel, mine[j].channel);
  }
#pragma unroll
  for (int j = 0; j < kBatch; ++j) {
    if (!mine[j].exists) continue;
    float sources[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i) sources[i] = runs[j].value<kInput.type>(i);
    finish_run(arguments, mine[j].pixel, mine[j].channel, sources, operands[j]);
  }
}
