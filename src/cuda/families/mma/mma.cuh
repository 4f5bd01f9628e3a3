// Dense and grouped convolutions on the tensor cores of sm_75 and later, with mma.sync.
#include "device/tiled/tiled.cuh"

extern "C" __global__ __launch_bounds__(
    StageLoader<Product>::kThreads,
    Product::kBlocksPerSm) void mma(const __grid_constant__ Arguments arguments) {
  convolve_tiles<Product>(arguments);
}
