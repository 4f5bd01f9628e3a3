// A depthwise convolution between channels-last tensors, on any GPU.
#include "families/depthwise/sums.cuh"

using Shape = SweepShape<Depthwise>;
using Sweep = PlaneSweep<Shape>;
using Own = Epilogue<Depthwise::kStage>;
using Sums = CodeSums<Shape, Own::kOutputs[kSummedOutput].type>;

constexpr Window kWindow = Shape::kWindow;

extern "C" __global__ __launch_bounds__(Shape::kThreads, Shape::kBlocksPerSm) void depthwise(
    const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(128) char memory[];
  static_assert(Sweep::kSharedBytes + (kGathersSums ? Sums::kBytes : 0) <= kSharedBytes);
  const Sweep sweep{arguments, memory};
  Sums sums{sweep, reinterpret_cast<int*>(memory + Sweep::kSharedBytes)};
  if constexpr (kGathersSums) sums.clear();
  TableEntries entries;
#pragma unroll
  for (int t = 0; t < Own::kTableCount; ++t)
    entries.of[t] = sweep.constants<float4>(Sweep::kFirstTableRow + t);

  const int top = sweep.block.top + sweep.top, left = sweep.block.left + sweep.left;
  const unsigned first_pixel = kept(top * kWindow.output.w + left);
  const auto finish = [&](int plane, int row, int column, const float(&sources)[4]) {
    const Position corner = sweep.block.output_corner(plane);
    const Nearby at{pixel_at({corner.sample, corner.d, 0, 0}, kWindow.output) + first_pixel, row,
                    column};
    const bool exists =
        (Sweep::kLivePlanes == 1 || plane >= 0) &&
        (is_always_multiple(kWindow.output.h, Shape::kTileHeight) ||
         top + (is_always_multiple(kWindow.output.h, Shape::kRows) ? 0 : row) < kWindow.output.h) &&
        (is_always_multiple(kWindow.output.w, Shape::kTileWidth) ||
         left + (is_always_multiple(kWindow.output.w, Shape::kColumns) ? 0 : column) <
             kWindow.output.w);
    OperandRuns<4> operands;
    if (exists) operands.load<Own>(arguments, at, sweep.filter);
    OutputRuns<4, Own> outputs;
    outputs.compute_four(arguments, 0, sources, entries, operands);
    outputs.pin();
    if constexpr (kGathersSums) sums.add(exists ? outputs.of[kSummedOutput].words[0] : 0);
    if (!exists) return;
    outputs.check_halves(arguments, sweep.filter);
    outputs.store(arguments, at, sweep.filter);
  };
  sweep.run(finish, [&](int plane) {
    if constexpr (kGathersSums) sums.close_plane(plane);
  });
  if constexpr (kGathersSums) sums.store();
}
