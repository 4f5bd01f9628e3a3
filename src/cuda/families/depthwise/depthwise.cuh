// A depthwise convolution between channels-last tensors, on any GPU.
#include "families/depthwise/sums.cuh"

extern "C" __global__ __launch_bounds__(kThreads, kBlocksPerSm) void depthwise(
    const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(128) char memory[];
  static_assert(kSweepSharedBytes + (kGathersSums ? CodeSums::kBytes : 0) <= kSharedBytes);
  const PlaneSweep sweep{arguments, memory};
  CodeSums sums{sweep, reinterpret_cast<int*>(memory + kSweepSharedBytes)};
  if constexpr (kGathersSums) sums.clear();
  TableEntries entries;
#pragma unroll
  for (int t = 0; t < kTableCount; ++t) entries.of[t] = sweep.constants<float4>(kFirstTableRow + t);

  const int top = sweep.block.top + sweep.top, left = sweep.block.left + sweep.left;
  const unsigned first_pixel = kept(top * kWindow.output.w + left);
  const auto finish = [&](int plane, int row, int column, const float(&sources)[4]) {
    const Position corner = sweep.block.output_corner(plane);
    const Nearby at{pixel_at({corner.sample, corner.d, 0, 0}, kWindow.output) + first_pixel, row,
                    column};
    const bool exists = (kLivePlanes == 1 || plane >= 0) &&
                        (kWindow.output.h % kTileHeight == 0 ||
                         top + (kWindow.output.h % kRows == 0 ? 0 : row) < kWindow.output.h) &&
                        (kWindow.output.w % kTileWidth == 0 ||
                         left + (kWindow.output.w % kColumns == 0 ? 0 : column) < kWindow.output.w);
    OperandRuns<4> operands;
    if (exists) operands.load(arguments, at, sweep.filter);
    OutputRuns<4> outputs;
    outputs.compute_four(arguments, 0, sources, entries, operands);
    outputs.pin();
    if constexpr (kGathersSums) sums.add(exists ? outputs.of[kOutputCount - 1].words[0] : 0);
    if (!exists) return;
    outputs.check_halves(arguments, sweep.filter);
    for_each_index<kOutputCount - kGathersSums>([&]<int kIndex>() {
      store_run<kOutputs[kIndex]>(arguments.output(kIndex), offset_of<kOutputs[kIndex]>(at),
                                  sweep.filter, outputs.of[kIndex]);
    });
  };
  sweep.run(finish, [&](int plane) {
    if constexpr (kGathersSums) sums.close_plane(plane);
  });
  if constexpr (kGathersSums) sums.store();
}
