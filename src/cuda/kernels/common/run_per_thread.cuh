// Shares out a layer's output in runs of kRun channels.
#pragma once

#include "common/epilogue.cuh"

struct RunOfOutput {
  unsigned pixel;
  int channel;
  bool exists;
};

/// Neighbouring indices are neighbours in memory: pixels for a channels-first tensor, else
/// channels.
INLINE RunOfOutput run_of_output(const Arguments& arguments, u64 index) {
  constexpr unsigned kRuns = ceil_div(kOutputs[0].channels, kRun),
                     kPixels = volume(kOutputs[0].size);
  const bool exists = index < u64(arguments.samples) * kPixels * kRuns;
  if constexpr (kPixelsFirst) {
    const u64 plane = index / kPixels;
    return {unsigned(plane / kRuns * kPixels + index % kPixels), int(plane % kRuns * kRun), exists};
  } else {
    return {unsigned(index / kRuns), int(index % kRuns * kRun), exists};
  }
}

INLINE u64 thread_in_grid() { return u64(blockIdx.x) * kThreads + threadIdx.x; }
