#include "families/implicit_gemm/tiling.cuh"

using Block = Pipeline<Product, TilingOf<Product>>;

extern "C" __global__ __launch_bounds__(Block::kThreads, Product::kBlocksPerSm) void implicit_gemm(
    const __grid_constant__ Arguments arguments) {
  run_pipeline<Block>(arguments);
}
