// What every kernel is given, and how it overlaps with its neighbours in the graph.
#pragma once

#include "common/types.cuh"

#if QFUSE_SM < 70
#undef __grid_constant__
#define __grid_constant__
#endif

struct alignas(64) TensorMap {
  char opaque[128];
};

/// cuda/loaded_layer.cpp writes this layout.
struct Arguments {
  TensorMap input_map;
  const void* input;
  const char* weights;
  const float* tables;     ///< The epilogue's per-channel constants.
  const int* corrections;  ///< For an input zero point: see fragments/fragments.cuh.
  void* tensors[kOperandCount + kOutputCount + kMomentCount];
  int samples;
  int backwards;  ///< Whether to start at the last pixels: see Tactic::can_run_backwards.
  float scalars[at_least_one(kScalarCount)];  ///< The epilogues' other constants.

  INLINE const void* operand(int index) const { return tensors[index]; }
  INLINE void* output(int index) const { return tensors[kOperandCount + index]; }
};

/// Must precede every access to a tensor; weights and tables may be read before it. It also lets
/// the next kernel start, up to its own call. Doing so earlier is slower: kernels then queue up
/// several deep, and their blocks land unevenly on the multiprocessors.
INLINE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900  // Launches overlap on a restricted GPU too.
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
