#include "families/window/tiling.cuh"

using Block = Pipeline<Product, TilingOf<Product>>;

extern "C" __global__ __launch_bounds__(Block::kThreads, Product::kBlocksPerSm) void window(
    const __grid_constant__ Arguments arguments) {
  run_pipeline<Block>(arguments);
}
