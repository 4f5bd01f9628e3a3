// The vocabulary in which the generated constants describe a layer.
#pragma once

#include "device/common/sizes.cuh"

enum class Type { f32, f16, i8, u8, i32, i64, e4m3, e5m2, bf16, f64 };

constexpr bool is_code(Type type) { return type == Type::i8 || type == Type::u8; }
constexpr bool is_float8(Type type) { return type == Type::e4m3 || type == Type::e5m2; }
constexpr bool is_half(Type type) { return type == Type::f16 || type == Type::bf16; }
constexpr bool is_quantized(Type type) { return is_code(type) || is_float8(type); }
constexpr bool is_long_integer(Type type) { return type == Type::i32 || type == Type::i64; }
constexpr int size_of(Type type) {
  return is_quantized(type)                       ? 1
         : is_half(type)                          ? 2
         : type == Type::i64 || type == Type::f64 ? 8
                                                  : 4;
}

constexpr int ceil_div(int value, int divisor) { return (value + divisor - 1) / divisor; }
constexpr int smaller(int a, int b) { return a < b ? a : b; }
constexpr int at_least_one(int count) { return count > 1 ? count : 1; }

/// Depth, height and width.
struct Spatial {
  Size d, h, w;
};

constexpr int volume(Spatial size) { return size.d * size.h * size.w; }
constexpr bool is_fixed(Spatial size) {
  return is_fixed(size.d) && is_fixed(size.h) && is_fixed(size.w);
}

struct Window {
  Spatial input, output, kernel, stride, dilation, pad_before, pad_after;
};

/// A tensor in global memory. Strides count elements.
struct View {
  Type type;
  int channels;
  Spatial size;
  Stride batch_stride, channel_stride, depth_stride, height_stride, width_stride;
  i64 pitch;      ///< Between pixels if that is the same everywhere, else 0.
  int alignment;  ///< Bytes, up to 16, to which the first element of every innermost row is
                  ///< aligned.
  int padding;    ///< Elements after the last channel that a store may overwrite.
};

/// A pixel of one sample.
struct Position {
  int sample, d, h, w;
};

/// Pixels are numbered through the whole batch, width first.
INLINE Position position_of(unsigned pixel, Spatial size) {
  const unsigned row = divided(pixel, size.w), plane = divided(row, size.h),
                 sample = divided(plane, size.d);
  return {int(sample), int(plane - sample * size.d), int(row - plane * size.h),
          int(pixel - row * size.w)};
}

INLINE int pixel_at(Position at, Spatial size) {
  return ((at.sample * size.d + at.d) * size.h + at.h) * size.w + at.w;
}

INLINE bool is_inside(Position at, Spatial size) {
  return unsigned(at.d) < size.d && unsigned(at.h) < size.h && unsigned(at.w) < size.w;
}

/// The input pixel under one tap of the window at `output`. It may lie in the padding.
INLINE Position tap_position(Window window, Position output, unsigned tap) {
  const Position offset = position_of(tap, window.kernel);
  return {output.sample,
          output.d * window.stride.d - window.pad_before.d + offset.d * window.dilation.d,
          output.h * window.stride.h - window.pad_before.h + offset.h * window.dilation.h,
          output.w * window.stride.w - window.pad_before.w + offset.w * window.dilation.w};
}

template <bool kFirst, class First, class Second>
struct Choose {
  using Result = First;
};
template <class First, class Second>
struct Choose<false, First, Second> {
  using Result = Second;
};

/// What sums of elements of a type are accumulated in.
template <Type kType>
using SumOf = typename Choose<is_code(kType), int, float>::Result;

/// Calls `body.operator()<0>()` up to `<kCount - 1>`, for loops whose index picks a type.
template <int kCount, class Body>
INLINE void for_each_index(Body body) {
  if constexpr (kCount > 0) {
    for_each_index<kCount - 1>(body);
    body.template operator()<kCount - 1>();
  }
}
