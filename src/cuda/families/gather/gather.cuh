// plan::Gather: a thread fetches one element. kIndexedAxis is 0 if there are no indices.
#include "device/common/elements.cuh"

extern "C" __global__ __launch_bounds__(kThreads) void gather(
    const __grid_constant__ Arguments arguments) {
  const Element at = element_of_thread();
  await_previous_kernel();
  if (at.along[0] >= arguments.samples) return;

  Element from = at;
  for_each_index<kAxes - 1>([&]<int kIndex>() {
    constexpr int kAxis = kIndex + 1, kExtent = extents_of(kInput).along[kAxis];
    if constexpr (kAxis == kIndexedAxis) {
      constexpr View kIndices = kOperands[0];
      const i64 index = load_integer<kIndices>(arguments.operand(0), at);
      const bool is_outside = index < -kExtent || index >= kExtent;
      arguments.report_if(is_outside, Fault::index);
      from.along[kAxis] = is_outside ? 0 : index < 0 ? index + kExtent : index;
    } else if constexpr (kExtent < extents_of(kOutputs[0]).along[kAxis]) {
      from.along[kAxis] = unsigned(at.along[kAxis]) % kExtent;
    }
  });
  if constexpr (is_long_integer(kInput.type))
    store_integer(arguments, at, load_integer<kInput>(arguments.input, from));
  else
    finish_element<kIndexedAxis != 0>(arguments, at, load_float<kInput>(arguments.input, from));
}
