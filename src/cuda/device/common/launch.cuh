// What every kernel is given, and how it overlaps with its neighbours in the graph.
#pragma once

#include "device/common/types.cuh"

#if QFUSE_SM < 70
#undef __grid_constant__
#define __grid_constant__
#endif

struct alignas(64) TensorMap {
  char opaque[128];
};

/// As plan::Fault.
enum class Fault : unsigned { none, overflow, index, zero_divisor, check };

/// An infinity is no overflow: FP32 has it too.
INLINE bool overflows_half(float magnitude) {
  return magnitude >= 65520.0f && magnitude < __uint_as_float(0x7f800000);
}

#ifdef QFUSE_SHARED_LOOKUP_BYTES
__shared__ uint4 shared_lookups[QFUSE_SHARED_LOOKUP_BYTES / 16];
#endif

/// cuda/runtime/loaded_layer.cpp writes this layout.
struct Arguments {
  TensorMap input_map;
#ifdef QFUSE_LAUNCH_SIZES
  static_assert(sizeof(TensorMap) == kLaunchSizesOffset);
  LaunchSize sizes[QFUSE_LAUNCH_SIZES];
#endif
  const void* input;
  const char* weights;
  const float* tables;     ///< The epilogue's per-channel constants.
  const int* corrections;  ///< For an input zero point: see device/fragments/fragments.cuh.
  const char* lookups;     ///< See jit/lookups.h.
  Fault* fault;            ///< The layer's word in host memory, or null if nobody reads it.
  void* tensors[kOperandCount + kOutputCount];
  int samples;
  int backwards;  ///< Whether to start at the last pixels: see Tactic::can_run_backwards.
  float scalars[at_least_one(kScalarCount)];  ///< The epilogues' other constants.

  INLINE const void* operand(int index) const { return tensors[index]; }
  INLINE void* output(int index) const { return tensors[kOperandCount + index]; }

#ifdef QFUSE_SHARED_LOOKUP_BYTES
  /// By all threads of a block, which must then synchronize.
  INLINE void copy_lookups() const {
    for (int i = threadIdx.x; i < QFUSE_SHARED_LOOKUP_BYTES / 16; i += blockDim.x)
      shared_lookups[i] = reinterpret_cast<const uint4*>(lookups)[i];
  }
  INLINE const char* entries() const { return reinterpret_cast<const char*>(shared_lookups); }
#else
  INLINE void copy_lookups() const {}
  INLINE const char* entries() const { return lookups; }
#endif

  /// One element through a stage's epilogue: see epilogue.cuh.
  template <class Own>
  INLINE float run(float source, const float* table, const float* operand, float* result,
                   int* code) const {
    return Own::run(source, table, scalars + Own::kFirstScalar, entries() + Own::kLookupsAt,
                    operand, result, code);
  }
  template <class Own>
  INLINE float run(float source, const float* table, const float* operand, float* result) const {
    int code[Own::kOutputCount];
    return run<Own>(source, table, operand, result, code);
  }

  INLINE void report_if(bool is_found, Fault found) const {
    if (is_found && fault != nullptr) *fault = found;
  }

  /// Of numbers that are rounded to FP16. A constant 0 leaves no code.
  INLINE void check_half(float magnitude) const {
    report_if(overflows_half(magnitude), Fault::overflow);
  }
};

/// Keeps the compiler from putting off the work for a value, such as until after the next wait.
template <class Words>
INLINE Words computed_here(Words value) {
#pragma unroll
  for (int i = 0; i < sizeof(value) / 4; ++i)
    asm volatile("" : "+r"(reinterpret_cast<int*>(&value)[i]));
  return value;
}

/// Must precede every access to a tensor; weights and tables may be read before it. It also lets
/// the next kernel start, up to its own call. Doing so earlier is slower: kernels then queue up
/// several deep, and their blocks land unevenly on the multiprocessors.
INLINE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900  // Launches overlap on a restricted GPU too.
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
