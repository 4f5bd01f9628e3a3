#include "families/window/tiling.cuh"

extern "C" __global__ __launch_bounds__(kThreads, kBlocksPerSm) void window(
    const __grid_constant__ Arguments arguments) {
  run_pipeline<LayerTiling>(arguments);
}
