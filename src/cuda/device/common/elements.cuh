// Loads, stores and the epilogue for single elements, for kernels that move no runs of channels.
#pragma once

#include "device/common/epilogue.cuh"

constexpr int kAxes = 5, kChannelAxis = 1, kHeightAxis = 3, kWidthAxis = 4;

/// Coordinates: of the batch, channels, depth, height and width.
struct Element {
  int along[kAxes];
};

/// Along the same axes. Any of them may come from the launch.
struct Extents {
  Size along[kAxes];
};

/// The batch size is not known until run time.
constexpr Extents extents_of(View view) {
  return {0, view.channels, view.size.d, view.size.h, view.size.w};
}

constexpr Element with(Element element, int axis, int value) {
  element.along[axis] = value;
  return element;
}

constexpr Extents with(Extents extents, int axis, Size value) {
  extents.along[axis] = value;
  return extents;
}

constexpr Stride stride_along(View view, int axis) {
  const Stride strides[kAxes] = {view.batch_stride, view.channel_stride, view.depth_stride,
                                 view.height_stride, view.width_stride};
  return strides[axis];
}

constexpr bool has_channels_inside(View view) { return is_always(view.channel_stride, 1); }

/// The most that smaller(size, limit) can be at any input size.
constexpr int capped(Size size, int limit) { return is_fixed(size) ? smaller(size, limit) : limit; }

/// So many further along the width.
constexpr Element beside(Element element, int distance) {
  return with(element, kWidthAxis, element.along[kWidthAxis] + distance);
}

/// Numbers the elements of all samples, with either the channels or the width running fastest.
template <Extents kExtents, bool kChannelsInside>
INLINE Element element_of(u64 index) {
  Element at;
  const auto take = [&]<int kAxis>() {
    constexpr Size kExtent = kExtents.along[kAxis];
    if constexpr (is_fixed(kExtent)) {
      at.along[kAxis] = index % unsigned(kExtent);
      index /= unsigned(kExtent);
    } else {
      const u64 whole = divided(index, kExtent);
      at.along[kAxis] = unsigned(index) - unsigned(whole) * kExtent;
      index = whole;
    }
  };
  if constexpr (kChannelsInside) take.template operator()<kChannelAxis>();
  for_each_index<3>([&]<int kIndex>() { take.template operator()<kWidthAxis - kIndex>(); });
  if constexpr (!kChannelsInside) take.template operator()<kChannelAxis>();
  at.along[0] = index;
  return at;
}

template <View kView>
INLINE i64 offset_of(const Element& at) {
  return offset_of<kView>(Position{at.along[0], at.along[2], at.along[3], at.along[4]}) +
         at.along[kChannelAxis] * kView.channel_stride;
}

template <View kView>
INLINE i64 load_integer(const void* tensor, const Element& at) {
  return static_cast<const IntegerOf<kView.type>*>(tensor)[offset_of<kView>(at)];
}

template <View kView>
INLINE float load_float(const void* tensor, const Element& at) {
  if constexpr (kView.type == Type::f32)
    return static_cast<const float*>(tensor)[offset_of<kView>(at)];
  else if constexpr (kView.type == Type::f64)
    return static_cast<const double*>(tensor)[offset_of<kView>(at)];
  else if constexpr (is_half(kView.type))
    return half_to_float<kView.type>(
        static_cast<const unsigned short*>(tensor)[offset_of<kView>(at)]);
  else if constexpr (is_float8(kView.type))
    return float8_to_float<kView.type>(
        static_cast<const unsigned char*>(tensor)[offset_of<kView>(at)], 0);
  else
    return static_cast<const IntegerOf<kView.type>*>(tensor)[offset_of<kView>(at)];
}

/// Whether runs of kCount along the width, from a multiple of that on, move as whole words.
constexpr bool has_word_runs(View view, int count) {
  return (view.type == Type::f32 || size_of(view.type) < 4) && count % 4 == 0 &&
         is_always(view.width_stride, 1) && view.alignment >= 4;
}

template <View kView, int kCount>
INLINE void load_along_width(const void* tensor, const Element& first, float (&values)[kCount]) {
  if constexpr (has_word_runs(kView, kCount)) {
    constexpr int kBytes = kCount * size_of(kView.type);
    Run<kCount> run;
    load_words<kBytes, smaller(kBytes, kView.alignment)>(
        static_cast<const BitsOf<kView.type>*>(tensor) + offset_of<kView>(first), run.words);
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = run.template value<kView.type>(i);
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = load_float<kView>(tensor, beside(first, i));
  }
}

template <View kView>
INLINE void store_float(void* tensor, const Element& at, float value) {
  if constexpr (kView.type == Type::f32)
    static_cast<float*>(tensor)[offset_of<kView>(at)] = value;
  else if constexpr (kView.type == Type::f64)
    static_cast<double*>(tensor)[offset_of<kView>(at)] = value;
  else if constexpr (is_half(kView.type))
    static_cast<unsigned short*>(tensor)[offset_of<kView>(at)] = float_to_half<kView.type>(value);
  else if constexpr (is_float8(kView.type))
    static_cast<unsigned char*>(tensor)[offset_of<kView>(at)] =
        pack_float8<kView.type>({value, 0, 0, 0});
  else if constexpr (is_code(kView.type))
    static_cast<unsigned char*>(tensor)[offset_of<kView>(at)] =
        pack_codes<kView.type>({value, 0, 0, 0});
  else
    static_cast<IntegerOf<kView.type>*>(tensor)[offset_of<kView>(at)] = value;
}

/// To every output, past the epilogue. Narrower types keep the low bits.
INLINE void store_integer(const Arguments& arguments, const Element& at, i64 value) {
  for_each_index<kOutputCount>([&]<int kIndex>() {
    constexpr View kView = kOutputs[kIndex];
    static_cast<IntegerOf<kView.type>*>(arguments.output(kIndex))[offset_of<kView>(at)] = value;
  });
}

/// The whole epilogue, with tables in channel order. The first kOwnOperands are the operation's.
template <int kOwnOperands>
INLINE void apply_epilogue(const Arguments& arguments, const Element& at, float source,
                           float (&result)[kOutputCount]) {
  // One channel needs no tables, unless the others have moved: see flexible/moved_channels.h.
  constexpr int kTableAxis = kOutputs[0].channels > 1 ? kChannelAxis : kHeightAxis;
  constexpr Size kTableLength = extents_of(kOutputs[0]).along[kTableAxis];
  float table[at_least_one(Epilogue<0>::kTableCount)], operand[at_least_one(kOperandCount)];
#pragma unroll
  for (int t = 0; t < Epilogue<0>::kTableCount; ++t)
    table[t] = arguments.tables[t * kTableLength + at.along[kTableAxis]];
  for_each_index<kOperandCount>([&]<int kIndex>() {
    constexpr View kView = kOperands[kIndex];
    if constexpr (kIndex >= kOwnOperands)
      operand[kIndex] = load_float<kView>(arguments.operand(kIndex), at);
  });
  arguments.check_half(arguments.run<Epilogue<0>>(source, table, operand, result));
}

template <int kOwnOperands = 0>
INLINE void finish_element(const Arguments& arguments, const Element& at, float source) {
  float result[kOutputCount];
  apply_epilogue<kOwnOperands>(arguments, at, source, result);
  for_each_index<kOutputCount>([&]<int kIndex>() {
    constexpr View kView = kOutputs[kIndex];
    store_float<kView>(arguments.output(kIndex), at, result[kIndex]);
  });
}

/// The same for neighbours along the width, from a multiple of kCount on. That divides the width.
template <int kOwnOperands, int kCount>
INLINE void finish_along_width(const Arguments& arguments, const Element& first,
                               const float (&sources)[kCount]) {
  float results[kCount][kOutputCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    apply_epilogue<kOwnOperands>(arguments, beside(first, i), sources[i], results[i]);
  for_each_index<kOutputCount>([&]<int kIndex>() {
    constexpr View kView = kOutputs[kIndex];
    if constexpr (has_word_runs(kView, kCount)) {
      constexpr int kBytes = kCount * size_of(kView.type);
      Run<kCount> run;
#pragma unroll
      for (int i = 0; i < kCount; i += 4)
        run.template set_four<kView.type>(i, {results[i][kIndex], results[i + 1][kIndex],
                                              results[i + 2][kIndex], results[i + 3][kIndex]});
      store_words<kBytes, smaller(kBytes, kView.alignment)>(
          static_cast<BitsOf<kView.type>*>(arguments.output(kIndex)) + offset_of<kView>(first),
          run.words);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        store_float<kView>(arguments.output(kIndex), beside(first, i), results[i][kIndex]);
    }
  });
}

/// The first output element of this thread, where a row has kRuns threads of kCount elements each.
template <int kCount = 1, Size kRuns = kOutputs[0].size.w>
INLINE Element element_of_thread() {
  constexpr Extents kPlaces = with(extents_of(kOutputs[0]), kWidthAxis, kRuns);
  const Element run = element_of<kPlaces, has_channels_inside(kOutputs[0])>(
      u64(blockIdx.x) * kThreads + threadIdx.x);
  return with(run, kWidthAxis, run.along[kWidthAxis] * kCount);
}
