// Dense and grouped convolutions on the CUDA cores, with dp4a or FMA.
#include "device/tiled/tiled.cuh"

extern "C" __global__ __launch_bounds__(
    StageLoader<Product>::kThreads,
    Product::kBlocksPerSm) void cuda_cores(const __grid_constant__ Arguments arguments) {
  convolve_tiles<Product>(arguments);
}
