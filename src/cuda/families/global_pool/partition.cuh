// Shares a sample out among kChannelParts x kPixelParts blocks, and a block's part among its
// threads. global_pool/partition.h is the host side.
#pragma once

#include "device/common/epilogue.cuh"

constexpr int kChannels = kInput.channels;
constexpr int kSliceQuads = kSlice / 4;

/// A block has kSlice channels and a range of pixels. Either may reach past the tensor's end.
struct Part {
  int sample, channel_part, pixel_part;

  /// A cluster's blocks are neighbours: those that share an average, or else a product.
  INLINE Part()
      : sample(blockIdx.x / (kChannelParts * kPixelParts)),
        channel_part(kPools ? blockIdx.x / kPixelParts % kChannelParts
                            : blockIdx.x % kChannelParts),
        pixel_part(kPools ? blockIdx.x % kPixelParts : blockIdx.x / kChannelParts % kPixelParts) {}

  INLINE int first_channel() const { return channel_part * kSlice; }
};

/// What one thread visits of a part: one run of channels, at every kLaneCount-th pixel. It loads
/// kBatchLength of those at a time.
template <int kSamplePixels, int kRunLength, int kLaneCount, int kBatchLength>
struct Column {
  static constexpr int kRun = kRunLength, kLanes = kLaneCount, kBatch = kBatchLength;
  static constexpr int kRuns = kSlice / kRun, kCount = kRuns * kLanes;
  static constexpr int kPartPixels = ceil_div(kSamplePixels, kPixelParts);
  static constexpr int kSteps = ceil_div(kPartPixels, kLanes);

  int run, lane, channel;
  unsigned first_pixel;
  int reach;  ///< How many of the part's pixels lie from the first on.

  INLINE Column(Part part, unsigned index)
      : run(index % kRuns), lane(index / kRuns), channel(part.first_channel() + run * kRun) {
    const int start = part.pixel_part * kPartPixels;
    first_pixel = part.sample * kSamplePixels + start + lane;
    reach =
        index < kCount && channel < kChannels ? min(kPartPixels, kSamplePixels - start) - lane : 0;
  }

  /// This thread's first column, worked out before await_previous_kernel().
  static INLINE Column first(Part part) { return computed_here(Column(part, threadIdx.x)); }

  INLINE bool has(int step) const { return step * kLanes < reach; }

  // These go to step `batch + index`. A batch's accesses then share one address register.

  template <View kView>
  INLINE Run<kRun> load(const void* tensor, int batch, int index) const {
    return load_run<kView, kRun>(pixel<kView>(tensor, batch, index), 0, channel);
  }

  template <View kView>
  INLINE void store(void* tensor, int batch, int index, const Run<kRun>& run) const {
    store_run<kView>(const_cast<void*>(pixel<kView>(tensor, batch, index)), 0, channel, run);
  }

 private:
  template <View kView>
  INLINE const void* pixel(const void* tensor, int batch, int index) const {
    const auto* elements = static_cast<const BitsOf<kView.type>*>(tensor);
    const unsigned first = first_pixel + batch * kLanes;
    if constexpr (kView.pitch != 0)
      return elements + offset_of<kView>(first) + index * kLanes * kView.pitch;
    else
      return elements + offset_of<kView>(first + index * kLanes);
  }
};

/// Calls `body` with this thread's share of the indices below kCount.
template <int kCount, class Body>
INLINE void share_among_threads(Body body) {
  if constexpr (kCount <= kThreads) {
    if (threadIdx.x < kCount) body(threadIdx.x);
  } else {
#pragma unroll 1
    for (unsigned index = threadIdx.x; index < kCount; index += kThreads) body(index);
  }
}
