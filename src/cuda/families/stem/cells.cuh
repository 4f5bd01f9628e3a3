// Brings a stem's input into shared memory as cells.
//
// A cell is the stride.h x stride.w pixels by which the window moves, with all their channels and
// depth taps, converted to the operand type. Over cells the convolution has stride 1 and enough
// channels for the tensor cores. Each 16 bytes of a cell go to a plane of their own.
#pragma once

#include "device/common/runs.cuh"

constexpr Type kOperandType = Product::kOperandType;
constexpr int kCellWidth = kWindow.stride.w;
constexpr int kCellRows = kWindow.kernel.d * kInput.channels * kWindow.stride.h;
constexpr int kPerPlane = 16 / size_of(kOperandType);

/// x / kInputScale, correctly rounded wherever a code can tell. With the reciprocal rounded
/// correctly, one Newton step gives the quotient's last bit; the clamp keeps infinities out of it.
INLINE float divide_by_scale(float x) {
  constexpr float kReciprocal = 1.0f / kInputScale;
  constexpr float kBeyondCodes = kOperandType == Type::e5m2 ? 65536 : 1024;
  constexpr float kLimit = kBeyondCodes * kInputScale;
  if constexpr (QFUSE_SM >= 86)
    asm("min.NaN.xorsign.abs.f32 %0, %0, %1;" : "+f"(x) : "f"(kLimit));
  else
    x = fabsf(x) > kLimit ? copysignf(kLimit, x) : x;
  const float estimate = __fmul_rn(x, kReciprocal);
  return fmaf(fmaf(-estimate, kInputScale, x), kReciprocal, estimate);
}

/// A value that Run::set_four turns into the operand.
INLINE float to_operand(float x) {
  if constexpr (kOperandType == Type::f32) {
    return __uint_as_float(round_to_tf32(__float_as_uint(x)));
  } else if constexpr (is_quantized(kOperandType) && !is_quantized(kInput.type)) {
    x = round_to_half<kInputPassesThrough>(x);
    return kInputZeroPoint == 0 ? divide_by_scale(x)
                                : round_and_shift(divide_by_scale(x), kInputZeroPoint);
  } else {
    return x;
  }
}

struct Cell {
  /// Cells are aligned to the image, so that each of their rows is one load where the view allows.
  static constexpr int kRowBytes = kCellWidth * size_of(kInput.type);
  static constexpr bool kWideRows = is_always(kInput.width_stride, 1) &&
                                    kWidthFactor == kCellWidth && kRowBytes >= 4 &&
                                    kInput.alignment % kRowBytes == 0;

  /// Padding is the zero point, which a float's 0 becomes by itself.
  static constexpr unsigned kPaddingWord =
      is_quantized(kInput.type) ? (kInputZeroPoint & 0xff) * 0x01010101u : 0;

  Run<4> rows[kCellRows][kWideRows ? 1 : kCellWidth];

  /// Elements are ordered by depth tap, channel, height and width.
  static INLINE Position position(Position corner, int row, int column) {
    return {corner.sample,
            corner.d + row / (kInput.channels * kWindow.stride.h) * kWindow.dilation.d,
            corner.h + row % kWindow.stride.h, corner.w + (kWideRows ? 0 : column)};
  }

  INLINE void load(const void* input, Position corner) {
    const auto* start = static_cast<const BitsOf<kInput.type>*>(input) + offset_of<kInput>(corner);
#pragma unroll
    for (int row = 0; row < kCellRows; ++row)
#pragma unroll
      for (int column = 0; column < (kWideRows ? 1 : kCellWidth); ++column) {
        const Position at = position(corner, row, column);
        const auto* element =
            start + offset_of<kInput>(Position{0, at.d - corner.d, at.h - corner.h, column}) +
            row / kWindow.stride.h % kInput.channels * kInput.channel_stride;
#pragma unroll
        for (unsigned& word : rows[row][column].words) word = kPaddingWord;
        if (!is_inside(at, kWindow.input)) continue;
        if constexpr (kWideRows)
          load_words<kRowBytes, kRowBytes>(element, rows[row][0].words);
        else
          rows[row][column].words[0] = *element;
      }
  }

  INLINE float operand(int index) const {
    const int row = index / kCellWidth, column = index % kCellWidth;
    if (row >= kCellRows) return 0;
    return to_operand(
        rows[row][kWideRows ? 0 : column].template value<kInput.type>(kWideRows ? column : 0));
  }

  INLINE float largest() const {
    float most = 0;
#pragma unroll
    for (int index = 0; index < kCellRows * kCellWidth; ++index)
      most = fmaxf(most, fabsf(operand(index)));
    return most;
  }

  INLINE uint4 plane(int index) const {
    Run<kPerPlane> run;
#pragma unroll
    for (int i = 0; i < kPerPlane; i += 4) {
      const int first = index * kPerPlane + i;
      run.template set_four<kOperandType>(
          i, {operand(first), operand(first + 1), operand(first + 2), operand(first + 3)});
    }
    return {run.words[0], run.words[1], run.words[2], run.words[3]};
  }
};
