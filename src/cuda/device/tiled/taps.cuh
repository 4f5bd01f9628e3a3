// The taps of a window: how far each lies from the first, and for which outputs it lies in the
// padding.
#pragma once

#include "device/common/types.cuh"

/// One axis of a window.
struct Axis {
  Size input, output, kernel, stride, dilation, pad_before;

  constexpr Axis(Window window, Size Spatial::*axis)
      : input(window.input.*axis),
        output(window.output.*axis),
        kernel(window.kernel.*axis),
        stride(window.stride.*axis),
        dilation(window.dilation.*axis),
        pad_before(window.pad_before.*axis) {}

  constexpr int under(int at, int tap) const { return at * stride - pad_before + tap * dilation; }
  constexpr bool keeps_pixels() const { return stride == 1 && are_always_equal(input, output); }

  /// The taps that need a test: none, if no window reaches into the padding.
  constexpr int tested_taps() const {
    if (kernel == 1 && keeps_pixels() && is_always(pad_before, 0)) return 0;
    if (!is_fixed(input) || !is_fixed(output) || !is_fixed(pad_before)) return kernel;
    return pad_before > 0 || under(output - 1, kernel - 1) >= input ? int(kernel) : 0;
  }
};

template <Window kWindow>
struct Taps {
  static constexpr Axis kDepth{kWindow, &Spatial::d}, kHeight{kWindow, &Spatial::h},
      kWidth{kWindow, &Spatial::w};
  static constexpr int kCount = volume(kWindow.kernel);

  /// A bit for each tested tap of each axis makes a test one instruction, if they fit a word.
  static constexpr int kFirstHeightBit = kWidth.tested_taps();
  static constexpr int kFirstDepthBit = kFirstHeightBit + kHeight.tested_taps();
  static constexpr bool kHasBits = kFirstDepthBit + kDepth.tested_taps() <= 32;

  struct Tap {
    unsigned index, bits = 0;
    int distance;  ///< In input pixels, from the first tap.

    INLINE explicit Tap(unsigned index) : index(index) {
      const Position at = position_of(index, kWindow.kernel);
      const Spatial step = kWindow.dilation;
      distance = pixel_at({0, at.d * step.d, at.h * step.h, at.w * step.w}, kWindow.input);
      if constexpr (kHasBits)
        bits = bit_of<kWidth, 0>(at.w) | bit_of<kHeight, kFirstHeightBit>(at.h) |
               bit_of<kDepth, kFirstDepthBit>(at.d);
    }
  };

  /// The window of one output pixel.
  class Place {
   public:
    Place() = default;

    INLINE explicit Place(unsigned pixel) : state_(pixel) {
      const Position at = position_of(pixel, kWindow.output);
      if constexpr (kDepth.keeps_pixels() && kHeight.keeps_pixels() && kWidth.keeps_pixels())
        corner_ = pixel + pixel_at(tap_position(kWindow, {}, 0), kWindow.input);
      else
        corner_ = pixel_at(tap_position(kWindow, at, 0), kWindow.input);
      if constexpr (kHasBits)
        state_ = bits_outside<kWidth, 0>(at.w) | bits_outside<kHeight, kFirstHeightBit>(at.h) |
                 bits_outside<kDepth, kFirstDepthBit>(at.d);
    }

    /// The input pixel under the first tap, numbered as if the padding were input too.
    INLINE int corner() const { return corner_; }

    INLINE bool has_input_under(Tap tap) const {
      if constexpr (kHasBits) return (state_ & tap.bits) == 0;
      return is_inside(tap_position(kWindow, position_of(state_, kWindow.output), tap.index),
                       kWindow.input);
    }

   private:
    int corner_;
    unsigned state_;  ///< The bits of the taps in the padding; without bits, the pixel.
  };

 private:
  template <Axis kAxis, int kFirstBit>
  static INLINE unsigned bit_of(int tap) {
    return kAxis.tested_taps() > 0 ? 1u << (kFirstBit + tap) % 32 : 0;
  }

  template <Axis kAxis, int kFirstBit>
  static INLINE unsigned bits_outside(int at) {
    unsigned bits = 0;
#pragma unroll
    for (int tap = 0; tap < kAxis.tested_taps(); ++tap)
      if (unsigned(kAxis.under(at, tap)) >= kAxis.input) bits |= bit_of<kAxis, kFirstBit>(tap);
    return bits;
  }
};
