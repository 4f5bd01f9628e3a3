// plan::LinearAttention. A block has one head. It sums the state k' v and the keys in FP32, where a
// half would overflow, and then takes the queries through them.
// The source has included on_cuda_cores.cuh or on_tensor_cores.cuh.

extern "C" __global__ __launch_bounds__(kThreads) void linear_attention(
    const __grid_constant__ Arguments arguments) {
  constexpr Extents kHeads{0, kResult.channels, kResult.size.d, 1, 1};
  const Element head = element_of<kHeads, false>(blockIdx.x);
  const float epsilon = *reinterpret_cast<const float*>(arguments.weights);
  await_previous_kernel();
  sum_state(arguments, head);
  answer_queries(arguments, head, epsilon);
}
