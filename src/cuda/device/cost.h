#pragma once

#include <algorithm>

#include "plan/ir/layer.h"
#include "plan/ir/walk.h"

// The cost model's view of a GPU. It only has to rank tactics, so an H100's figures serve for all.

namespace qfuse::cuda {

constexpr double real(std::int64_t count) { return static_cast<double>(count); }

namespace cost {

constexpr double kCyclesPerMicrosecond = 1755;
constexpr double kMemoryBytesPerMicrosecond = 3.0e6;
constexpr double kLaunchMicroseconds = 1.5;

/// What a broadcast view repeats comes from the cache.
inline double bytes_of(const plan::View& view) {
  const std::int64_t elements =
      view.extent.batch * view.extent.channels * plan::volume(view.extent.spatial);
  return real(std::min(elements * size_of(view.type), plan::bytes_reached(view)));
}

/// Roughly what an epilogue takes for one element, with the conversion of its sum and its packing.
double instructions(const plan::Epilogue& epilogue);

/// The time of a launch whose busiest multiprocessor works for `cycles`. Memory overlaps with that
/// work, but never perfectly, so the shorter of the two still tells tactics apart.
inline double microseconds(const plan::Layer& layer, double cycles, double reread_bytes = 0) {
  double bytes = reread_bytes;
  plan::for_each_view(layer, [&](const plan::View& view) { bytes += bytes_of(view); });
  const double memory = bytes / kMemoryBytesPerMicrosecond;
  const double work = cycles / kCyclesPerMicrosecond;
  return kLaunchMicroseconds + (memory > work ? memory + 0.2 * work : work + 0.2 * memory);
}

}  // namespace cost
}  // namespace qfuse::cuda
