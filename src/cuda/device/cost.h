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

// Of one multiprocessor.
constexpr std::int64_t kSchedulers = 4;  ///< Each issues one warp's instruction a cycle.
constexpr std::int64_t kLanes = 32 * kSchedulers;
constexpr std::int64_t kLoneWarpCyclesPerInstruction = 4;
constexpr double kSharedBytesPerCycle = 128;
constexpr double kLoadedBytesPerCycle = 32;  ///< From L2, by threads.
constexpr double kCopiedBytesPerCycle = 55;  ///< From L2, by the copy engine.

/// From a load's issue to its arrival, while the GPU is busy.
constexpr double kLoadCycles = 1200;
/// For the barriers and addresses of a kernel that stays resident.
constexpr double kStartCycles = 900;
/// An epilogue does not fill every issue slot.
constexpr double kEpilogueStretch = 1.2;

/// The time of two things that run at once. They never overlap perfectly, so the shorter still
/// tells tactics apart.
inline double overlapped(double a, double b, double exposed_share = 0.2) {
  return std::max(a, b) + exposed_share * std::min(a, b);
}

/// What a broadcast view repeats comes from the cache.
inline double bytes_of(const plan::View& view) {
  const std::int64_t elements =
      view.extent.batch * view.extent.channels * plan::volume(view.extent.spatial);
  return real(std::min(elements * size_of(view.type), plan::bytes_reached(view)));
}

/// Roughly what an epilogue takes for one element, with the conversion of its sum and its packing.
double instructions(const plan::Epilogue& epilogue);

/// The time of a launch whose busiest multiprocessor works for `cycles`, beside the traffic to
/// memory.
inline double microseconds(const plan::Layer& layer, double cycles, double reread_bytes = 0) {
  double bytes = reread_bytes;
  plan::for_each_view(layer, [&](const plan::View& view) { bytes += bytes_of(view); });
  const double memory = bytes / kMemoryBytesPerMicrosecond;
  const double work = cycles / kCyclesPerMicrosecond;
  return kLaunchMicroseconds + overlapped(memory, work);
}

}  // namespace cost
}  // namespace qfuse::cuda
