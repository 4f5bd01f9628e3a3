// A convolution and the 1x1 convolutions after it, with the tensors between them in registers.
// The source has included after_pipeline.cuh or from_memory.cuh.

extern "C" __global__ __launch_bounds__(kThreads, kBlocksPerSm) void chain(
    const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(1024) char memory[];
  run_chain(arguments, memory);
}
