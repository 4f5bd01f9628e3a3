// plan::Gather: a thread fetches kRun neighbours along the width. kIndexedAxis is 0 if there are no
// indices.
#include "device/common/elements.cuh"

constexpr View kIndices = kOperands[0];
/// Whether neighbours in the output are neighbours in the input.
constexpr bool kKeepsRuns = kIndexedAxis != kWidthAxis &&
                            are_always_equal(kInput.size.w, kOutputs[0].size.w) &&
                            (kIndexedAxis == 0 || is_always(kIndices.width_stride, 0));

constexpr bool may_be_less(Size a, Size b) {
  return is_fixed(a) && is_fixed(b) ? a < b : !are_always_equal(a, b);
}

INLINE Element source_of(const Arguments& arguments, const Element& at, bool& is_faulty) {
  Element from = at;
  for_each_index<kAxes - 1>([&]<int kIndex>() {
    constexpr int kAxis = kIndex + 1;
    constexpr Size kExtent = extents_of(kInput).along[kAxis];
    if constexpr (kAxis == kIndexedAxis) {
      const i64 index = load_integer<kIndices>(arguments.operand(0), at);
      const bool is_outside = index < -kExtent || index >= kExtent;
      is_faulty |= is_outside;
      from.along[kAxis] = is_outside ? 0 : index < 0 ? index + kExtent : index;
    } else if constexpr (may_be_less(kExtent, extents_of(kOutputs[0]).along[kAxis])) {
      from.along[kAxis] = remainder_of(at.along[kAxis], kExtent);
    }
  });
  return from;
}

extern "C" __global__ __launch_bounds__(kThreads) void gather(
    const __grid_constant__ Arguments arguments) {
  const Element at = element_of_thread<kRun, kRunsInRow>();
  await_previous_kernel();
  if (at.along[0] >= arguments.samples) return;

  // A store between the loads would keep them from overlapping.
  bool is_faulty = false;
  const auto source = [&](int i) { return source_of(arguments, beside(at, i), is_faulty); };
  if constexpr (is_long_integer(kInput.type)) {
    store_integer(arguments, at, load_integer<kInput>(arguments.input, source(0)));
  } else {
    float values[kRun];
    if constexpr (kKeepsRuns) {
      load_along_width<kInput>(arguments.input, source(0), values);
    } else {
#pragma unroll
      for (int i = 0; i < kRun; ++i) values[i] = load_float<kInput>(arguments.input, source(i));
    }
    finish_along_width<kIndexedAxis != 0>(arguments, at, values);
  }
  arguments.report_if(is_faulty, Fault::index);
}
