// plan::WeightedSamples. A thread sums kEach channels of one head over all points of one query.
#include "families/grid_sample/taps.cuh"

constexpr View kResult = kOutputs[0], kWeights = kOperands[2 * kLevels - 1];
constexpr int kChannels = kResult.size.h, kGroups = ceil_div(kChannels, kEach);

struct Query {
  int sample, head, index;
  int group;  ///< Neighbouring threads have neighbouring channels.

  INLINE int channel(int i) const { return group + i * kGroups; }
};

/// Returns the number of its points.
template <int kLevel>
INLINE int add_level(const Arguments& arguments, const Query& query, int first_term,
                     float (&sums)[kEach]) {
  constexpr View kImages = kLevel == 0 ? kInput : kOperands[at_least_one(2 * kLevel) - 1];
  constexpr View kGrid = kOperands[2 * kLevel];
  const void* images = kLevel == 0 ? arguments.input : arguments.operand(2 * kLevel - 1);
#pragma unroll 4
  for (int point = 0; point < kGrid.size.h; ++point) {
    const auto coordinate = [&](int axis) {
      return load_float<kGrid>(arguments.operand(2 * kLevel),
                               {query.sample, query.head, query.index, point, axis});
    };
    const Taps axes[2] = {taps_at<kImages.size.w>(coordinate(0)),
                          taps_at<kImages.size.h>(coordinate(1))};
    const float weight =
        load_float<kWeights>(arguments.operand(2 * kLevels - 1),
                             {query.sample, query.head, 0, query.index, first_term + point});
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const Element plane{query.sample, query.head, min(query.channel(i), kChannels - 1), 0, 0};
      sums[i] = fmaf(weight, interpolate<kImages, 2>(images, axes, plane), sums[i]);
    }
  }
  return kGrid.size.h;
}

extern "C" __global__ __launch_bounds__(kThreads) void weighted_samples(
    const __grid_constant__ Arguments arguments) {
  constexpr Extents kOrder{0, kResult.size.w, 1, kResult.channels, kGroups};
  const Element place = element_of<kOrder, false>(u64(blockIdx.x) * kThreads + threadIdx.x);
  const Query query{place.along[0], place.along[3], place.along[1], place.along[4]};
  await_previous_kernel();
  if (query.sample >= arguments.samples) return;

  float sums[kEach] = {};
  int terms = 0;
  for_each_index<kLevels>(
      [&]<int kLevel>() { terms += add_level<kLevel>(arguments, query, terms, sums); });
#pragma unroll
  for (int i = 0; i < kEach; ++i)
    if (query.channel(i) < kChannels)
      finish_element<2 * kLevels>(
          arguments, {query.sample, query.head, 0, query.channel(i), query.index}, sums[i]);
}
