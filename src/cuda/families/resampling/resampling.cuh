// Resize, Pad and other moves by tables: see plan/ir/resampling.h. The weights are the axes'
// tables, one after the other, and the corrections are the zero point and the bits of the fill, or
// the two halves of a fill for long integers.
// An axis without a table has 0 for its number of taps.
#include "device/common/run_per_thread.cuh"

struct alignas(16) Tap {
  i64 offset;
  float weight;
};

constexpr View kResult = kOutputs[0];

constexpr Spatial kPixelTaps{at_least_one(kTaps.d), at_least_one(kTaps.h), at_least_one(kTaps.w)};
constexpr int kChoices = at_least_one(kChannelTaps) * volume(kPixelTaps);

template <int kCount, Stride kStride>
INLINE Tap tap_of(const Arguments& arguments, int table, int index, int tap) {
  if constexpr (kCount == 0) return {index * kStride, 1.0f};
  return reinterpret_cast<const Tap*>(arguments.weights)[table + index * kCount + tap];
}

/// Choice number `choice` among the taps of an output element.
INLINE Tap tap_at(const Arguments& arguments, Position at, int channel, int choice) {
  const Position pick = position_of(choice, kPixelTaps);
  const int depths = kChannelTaps * kResult.channels, heights = depths + kTaps.d * kResult.size.d,
            widths = heights + kTaps.h * kResult.size.h;
  const Tap c = tap_of<kChannelTaps, kInput.channel_stride>(arguments, 0, channel, pick.sample);
  const Tap d = tap_of<kTaps.d, kInput.depth_stride>(arguments, depths, at.d, pick.d);
  const Tap h = tap_of<kTaps.h, kInput.height_stride>(arguments, heights, at.h, pick.h);
  const Tap w = tap_of<kTaps.w, kInput.width_stride>(arguments, widths, at.w, pick.w);
  return {at.sample * kInput.batch_stride + c.offset + d.offset + h.offset + w.offset,
          c.weight * d.weight * h.weight * w.weight};
}

/// Shows load_run() the elements that one tap of the channels' table leads to.
constexpr View kPiece{.type = kInput.type,
                      .channels = kReadsFours ? 4 : 1,
                      .channel_stride = 1,
                      .alignment = kAlignmentOfFours};

/// Moves elements that floats cannot hold, past the epilogue.
template <Type kType>
INLINE void move_integers(const Arguments& arguments, Position at, int first_channel) {
  const i64 fill = *reinterpret_cast<const i64*>(arguments.corrections);
  for (int channel = first_channel; channel < min(first_channel + kRun, kResult.channels);
       ++channel) {
    const Tap tap = tap_at(arguments, at, channel, 0);
    const i64 x =
        tap.weight == 0 ? fill : static_cast<const IntegerOf<kType>*>(arguments.input)[tap.offset];
    for_each_index<kOutputCount>([&]<int kIndex>() {
      constexpr View kView = kOutputs[kIndex];
      static_cast<IntegerOf<kView.type>*>(
          arguments.output(kIndex))[offset_of<kView>(at) + channel * kView.channel_stride] = x;
    });
  }
}

extern "C" __global__ __launch_bounds__(kThreads) void resampling(
    const __grid_constant__ Arguments arguments) {
  const RunOfOutput mine = run_of_output(arguments, thread_in_grid());
  const Position at = position_of(mine.pixel, kResult.size);
  const float zero_point = arguments.corrections[0];
  const float fill = __int_as_float(arguments.corrections[1]);
  await_previous_kernel();
  if (!mine.exists) return;
  if constexpr (is_long_integer(kInput.type))
    return move_integers<kInput.type>(arguments, at, mine.channel);

  // A tap that is not there has offset 0, so that every load is safe and none needs a branch.
  float sources[kRun];
  const auto add = [&](float& sum, int choice, float weight, float x) {
    if (choice == 0) sum = weight == 0 ? fill : 0;
    if (weight == 0) return;
    sum = kChoices == 1          ? x
          : is_half(kInput.type) ? fmaf(weight, x, sum)
                                 : __fadd_rn(sum, __fmul_rn(weight, x - zero_point));
  };
#pragma unroll 4
  for (int choice = 0; choice < kChoices; ++choice) {
    if constexpr (kChannelTaps == 0) {
      const Tap tap = tap_at(arguments, at, 0, choice);
      const Run<kRun> run = load_run<kInput, kRun>(arguments.input, tap.offset, mine.channel);
#pragma unroll
      for (int i = 0; i < kRun; ++i) add(sources[i], choice, tap.weight, run.value<kInput.type>(i));
    } else {
#pragma unroll
      for (int first = 0; first < kRun; first += kPiece.channels) {
        const int channel = min(mine.channel + first, kResult.channels - kPiece.channels);
        const Tap tap = tap_at(arguments, at, channel, choice);
        const Run<4> run = load_run<kPiece, 4>(arguments.input, tap.offset, 0);
#pragma unroll
        for (int i = 0; i < kPiece.channels; ++i)
          add(sources[first + i], choice, tap.weight, run.value<kInput.type>(i));
      }
    }
  }
  finish_run(arguments, mine.pixel, mine.channel, sources);
}
