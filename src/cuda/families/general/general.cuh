// Any convolution on any GPU: a thread sums kRun filters for one pixel.
// Weights are [tap][channel of the group][filter], as INT32 less their zero points, or as FP32.
// With kChannelZeroPoints, the zero point of each input channel follows them.
// Each of a layer's parallel convolutions has a row of the grid.
#include "device/common/run_per_thread.cuh"

using Sum = SumOf<kInput.type>;

constexpr int kGroupChannels = kInput.channels / kGroups;

struct alignas(16) RunOfWeights {
  Sum of[kRun];
};

INLINE int zero_point_of(const Arguments& arguments, int channel) {
  if constexpr (!kChannelZeroPoints) return kInputZeroPoint;
  constexpr i64 kWeightCount = kFirstWeights[kBranchCount];
  return reinterpret_cast<const int*>(arguments.weights)[kWeightCount + channel];
}

INLINE Sum read_input(const Arguments& arguments, i64 pixel_offset, int channel) {
  const i64 offset = pixel_offset + channel * kInput.channel_stride;
  const Run<4> element{{static_cast<const BitsOf<kInput.type>*>(arguments.input)[offset]}};
  if constexpr (is_code(kInput.type))
    return element.code<kInput.type>(0) - zero_point_of(arguments, channel);
  else
    return element.value<kInput.type>(0);
}

INLINE int multiply_add(int a, int b, int sum) { return a * b + sum; }
INLINE float multiply_add(float a, float b, float sum) { return fmaf(a, b, sum); }

template <int kBranch>
INLINE void convolve(const Arguments& arguments) {
  constexpr int kFilters = Epilogue<kFirstStage + kBranch>::kChannels,
                kGroupFilters = kFilters / kGroups;
  constexpr int kPaddedFilters = ceil_div(kFilters, kRun) * kRun;
  constexpr i64 kFirstWeight = kFirstWeights[kBranch], kFirstEntry = kFirstEntries[kBranch];
  const RunOfOutput mine = run_of_output<kFilters>(arguments, thread_in_grid());
  await_previous_kernel();
  if (!mine.exists) return;

  constexpr bool kOneGroupPerRun = kGroups == 1 || kGroupFilters % kRun == 0;
  int first_channels[kRun];
#pragma unroll
  for (int i = 0; i < kRun; ++i)
    first_channels[i] = min(mine.channel + (kOneGroupPerRun ? 0 : i), kFilters - 1) /
                        kGroupFilters * kGroupChannels;

  const Position output = position_of(mine.pixel, kWindow.output);
  Sum sums[kRun] = {};
#pragma unroll 1
  for (int tap = 0; tap < volume(kWindow.kernel); ++tap) {
    const Position at = tap_position(kWindow, output, tap);
    if (!is_inside(at, kWindow.input)) continue;
    const i64 pixel_offset = offset_of<kInput>(at);
    const Sum* tap_weights = reinterpret_cast<const Sum*>(arguments.weights) + kFirstWeight +
                             i64(tap) * kGroupChannels * kPaddedFilters + mine.channel;
#pragma unroll 4
    for (int channel = 0; channel < kGroupChannels; ++channel) {
      const RunOfWeights weights =
          *reinterpret_cast<const RunOfWeights*>(tap_weights + i64(channel) * kPaddedFilters);
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const Sum x = read_input(arguments, pixel_offset, first_channels[i] + channel);
        sums[i] = multiply_add(x, weights.of[i], sums[i]);
      }
    }
  }

  float sources[kRun];
#pragma unroll
  for (int i = 0; i < kRun; ++i) sources[i] = sums[i];
  finish_run<kRun, Epilogue<kFirstStage + kBranch>>(arguments, mine.pixel, mine.channel, sources,
                                                    kFirstEntry);
}

extern "C" __global__ __launch_bounds__(kThreads) void general(
    const __grid_constant__ Arguments arguments) {
  for_each_index<kBranchCount>([&]<int kBranch>() {
    if (kBranchCount == 1 || blockIdx.y == kBranch) convolve<kBranch>(arguments);
  });
}
