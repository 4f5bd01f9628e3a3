// plan::Positions: thread i searches for the first sum that exceeds i.
#include "device/common/elements.cuh"

extern "C" __global__ __launch_bounds__(kThreads) void positions(
    const __grid_constant__ Arguments arguments) {
  const Element at = element_of_thread();
  await_previous_kernel();
  if (at.along[0] >= arguments.samples) return;

  const auto exceeds = [&](int place) {
    return load_integer<kInput>(arguments.input, with(at, kWidthAxis, place)) >
           at.along[kWidthAxis];
  };
  const int last = kInput.size.w - 1;
  int low = 0, high = exceeds(last) ? last : 0;
  while (low < high) {
    const int middle = low + (high - low) / 2;
    if (exceeds(middle))
      high = middle;
    else
      low = middle + 1;
  }
  store_integer(arguments, at, low);
}
