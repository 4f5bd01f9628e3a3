// Loads, stores and the epilogue for single elements, for kernels that move no runs of channels.
#pragma once

#include "device/common/epilogue.cuh"

constexpr int kAxes = 5, kChannelAxis = 1, kWidthAxis = 4;

/// Coordinates or extents: of the batch, channels, depth, height and width.
struct Element {
  int along[kAxes];
};

/// The batch size is not known until run time.
constexpr Element extents_of(View view) {
  return {0, view.channels, view.size.d, view.size.h, view.size.w};
}

constexpr Element with(Element element, int axis, int value) {
  element.along[axis] = value;
  return element;
}

/// Numbers the elements of all samples, with either the channels or the width running fastest.
template <Element kExtents, bool kChannelsInside>
INLINE Element element_of(u64 index) {
  Element at;
  const auto take = [&]<int kAxis>() {
    constexpr unsigned kExtent = kExtents.along[kAxis];
    at.along[kAxis] = index % kExtent;
    index /= kExtent;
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
template <int kOwnOperands = 0>
INLINE void finish_element(const Arguments& arguments, const Element& at, float source) {
  constexpr int kTableLength = kOutputs[0].channels;
  float table[at_least_one(Epilogue<0>::kTableCount)], operand[at_least_one(kOperandCount)],
      result[kOutputCount];
#pragma unroll
  for (int t = 0; t < Epilogue<0>::kTableCount; ++t)
    table[t] = arguments.tables[t * kTableLength + at.along[kChannelAxis]];
  for_each_index<kOperandCount>([&]<int kIndex>() {
    constexpr View kView = kOperands[kIndex];
    if constexpr (kIndex >= kOwnOperands)
      operand[kIndex] = load_float<kView>(arguments.operand(kIndex), at);
  });
  arguments.check_half(Epilogue<0>::run(source, table, arguments.scalars, operand, result));
  for_each_index<kOutputCount>([&]<int kIndex>() {
    constexpr View kView = kOutputs[kIndex];
    store_float<kView>(arguments.output(kIndex), at, result[kIndex]);
  });
}

/// The output element of this thread, where each thread has one.
INLINE Element element_of_thread() {
  constexpr View kView = kOutputs[0];
  return element_of<extents_of(kView), kView.channel_stride == 1>(u64(blockIdx.x) * kThreads +
                                                                  threadIdx.x);
}
