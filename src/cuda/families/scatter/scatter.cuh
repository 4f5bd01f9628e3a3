// plan::Scatter with a reduction. A thread owns kSegment elements of one line. It copies them, and
// then goes through all of the line's updates in order, so repeated indices need no atomics and
// give one result.
#include "device/common/elements.cuh"

/// In the order of graph::Scatter::Reduction.
enum class Reduction { none, add, mul, max, min };

constexpr View kIndices = kOperands[0], kUpdates = kOperands[1], kResult = kOutputs[0];
constexpr int kLength = extents_of(kInput).along[kAxis];
constexpr int kUpdateCount = extents_of(kUpdates).along[kAxis];
constexpr bool kHasIntegers = is_code(kInput.type) || is_long_integer(kInput.type);

using Number = Choose<kHasIntegers, i64, float>::Result;
/// Only unsigned integers wrap around.
using Wrapping = Choose<kHasIntegers, u64, float>::Result;

template <View kView>
INLINE Number load(const void* tensor, const Element& at) {
  if constexpr (kHasIntegers)
    return load_integer<kView>(tensor, at);
  else
    return load_float<kView>(tensor, at);
}

INLINE void store(const Arguments& arguments, const Element& at, Number value) {
  if constexpr (kHasIntegers)
    store_integer(arguments, at, value);
  else
    finish_element<kOperandCount>(arguments, at, value);
}

INLINE Number updated(Number old, Number update) {
  switch (Reduction(kReduction)) {
    case Reduction::add: return Wrapping(old) + Wrapping(update);
    case Reduction::mul: return Wrapping(old) * Wrapping(update);
    case Reduction::max: return old > update || old != old ? old : update;
    default: return old < update || old != old ? old : update;
  }
}

extern "C" __global__ __launch_bounds__(kThreads) void scatter(
    const __grid_constant__ Arguments arguments) {
  constexpr Element kSegments = with(extents_of(kInput), kAxis, ceil_div(kLength, kSegment));
  const Element line =
      element_of<kSegments, kResult.channel_stride == 1>(u64(blockIdx.x) * kThreads + threadIdx.x);
  const int first = line.along[kAxis] * kSegment, end = min(first + kSegment, kLength);
  await_previous_kernel();
  if (line.along[0] >= arguments.samples) return;

  for (int i = first; i < end; ++i) {
    const Element at = with(line, kAxis, i);
    store(arguments, at, load<kInput>(arguments.input, at));
  }
  for (int i = 0; i < kUpdateCount; ++i) {
    const Element from = with(line, kAxis, i);
    const i64 index = load_integer<kIndices>(arguments.operand(0), from);
    if (index < first || index >= end) continue;
    const Element to = with(line, kAxis, index);
    store(arguments, to,
          updated(load<kResult>(arguments.output(0), to),
                  load<kUpdates>(arguments.operand(1), from)));
  }
}
