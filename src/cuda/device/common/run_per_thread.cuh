// Shares out a layer's output in runs of kRun channels.
#pragma once

#include "device/common/epilogue.cuh"

struct RunOfOutput {
  unsigned pixel;
  int channel;
  bool exists;
};

/// Neighbouring indices are neighbours in memory: channels, or for a channels-first tensor, 32
/// pixels. Their other runs follow at once, so that a channels-last tensor's lines are whole too.
template <int kChannels = Epilogue<0>::kChannels>
INLINE RunOfOutput run_of_output(const Arguments& arguments, u64 index) {
  constexpr unsigned kRuns = ceil_div(kChannels, kRun), kPixels = kPixelsFirst ? 32 : 1;
  const unsigned pixel = index / (kPixels * kRuns) * kPixels + index % kPixels;
  return {pixel, int(index / kPixels % kRuns * kRun),
          pixel < unsigned(arguments.samples) * volume(kOutputs[0].size)};
}

INLINE u64 thread_in_grid() { return u64(blockIdx.x) * kThreads + threadIdx.x; }
