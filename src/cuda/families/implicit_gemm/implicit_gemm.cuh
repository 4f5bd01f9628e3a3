#include "families/implicit_gemm/tiling.cuh"

extern "C" __global__ __launch_bounds__(kThreads, kBlocksPerSm) void implicit_gemm(
    const __grid_constant__ Arguments arguments) {
  run_pipeline<LayerTiling>(arguments);
}
