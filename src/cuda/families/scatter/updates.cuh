// What the kernels of plan::Scatter with a reduction do to kCount neighbours along the width.
#pragma once

#include "device/common/elements.cuh"

/// In the order of graph::Scatter::Reduction.
enum class Reduction { none, add, mul, max, min };

constexpr View kIndices = kOperands[0], kUpdates = kOperands[1], kResult = kOutputs[0];
constexpr Size kLength = extents_of(kInput).along[kAxis];
constexpr Size kUpdateCount = extents_of(kUpdates).along[kAxis];
/// Those move one at a time.
constexpr bool kHasIntegers = is_code(kInput.type) || is_long_integer(kInput.type);

using Number = Choose<kHasIntegers, i64, float>::Result;
/// Only unsigned integers wrap around.
using Wrapping = Choose<kHasIntegers, u64, float>::Result;

template <View kView, int kCount>
INLINE void load(const void* tensor, const Element& at, Number (&values)[kCount]) {
  if constexpr (kHasIntegers)
    values[0] = load_integer<kView>(tensor, at);
  else
    load_along_width<kView>(tensor, at, values);
}

template <int kCount>
INLINE void store(const Arguments& arguments, const Element& at, const Number (&values)[kCount]) {
  if constexpr (kHasIntegers)
    store_integer(arguments, at, values[0]);
  else
    finish_along_width<kOperandCount>(arguments, at, values);
}

INLINE Number updated(Number old, Number update) {
  switch (Reduction(kReduction)) {
    case Reduction::add: return Wrapping(old) + Wrapping(update);
    case Reduction::mul: return Wrapping(old) * Wrapping(update);
    case Reduction::max: return old > update || old != old ? old : update;
    default: return old < update || old != old ? old : update;
  }
}

template <int kCount>
INLINE void copy_input(const Arguments& arguments, const Element& at) {
  Number values[kCount];
  load<kInput>(arguments.input, at, values);
  store(arguments, at, values);
}

template <int kCount>
INLINE void apply_update(const Arguments& arguments, const Element& to, int update) {
  Number values[kCount], updates[kCount];
  load<kResult>(arguments.output(0), to, values);
  load<kUpdates>(arguments.operand(1), with(to, kAxis, update), updates);
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = updated(values[i], updates[i]);
  store(arguments, to, values);
}
