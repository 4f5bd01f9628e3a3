// A block's output pixels, and the input under them in shared memory.
//
// Under a window of one tap, a tile is kPixels consecutive pixels. Otherwise it is a patch of
// kTile, whose input is loaded once with its halo.
#pragma once

#include "device/common/copies.cuh"
#include "device/common/epilogue.cuh"

constexpr int kInputBytes = kInput.channels * size_of(kInput.type);

struct Patch {
  static INLINE int count(int samples) {
    return kHasOneTap ? ceil_div(samples * volume(kWindow.output), kPixels)
                      : samples * volume(kTiles);
  }

  int first_pixel, pixels_of_all;
  Position origin;

  INLINE Patch(unsigned tile, int samples)
      : first_pixel(tile * kPixels),
        pixels_of_all(samples * volume(kWindow.output)),
        origin(position_of(tile, kTiles)) {
    origin.h *= kTile.h;
    origin.w *= kTile.w;
  }

  /// The output pixel in one of the kPixels places, or -1.
  INLINE int pixel(unsigned place) const {
    if constexpr (kHasOneTap)
      return place < kPixels && first_pixel + place < pixels_of_all ? first_pixel + place : -1;
    const Position at{origin.sample, 0, origin.h + int(place / kTile.w),
                      origin.w + int(place % kTile.w)};
    return place < volume(kTile) && is_inside(at, kWindow.output) ? pixel_at(at, kWindow.output)
                                                                  : -1;
  }

  /// The loaded pixel under the first tap of a place's window.
  static INLINE int first_row(unsigned place) {
    if constexpr (kHasOneTap) return place;
    place = min(place, volume(kTile) - 1);
    return place / kTile.w * kWindow.stride.h * kLoaded.w + place % kTile.w * kWindow.stride.w;
  }

  static INLINE int tap_row(unsigned tap) {
    if constexpr (kHasOneTap) return 0;
    return tap / kWindow.kernel.w * kWindow.dilation.h * kLoaded.w +
           tap % kWindow.kernel.w * kWindow.dilation.w;
  }

  /// Starts the copies. Padding is the zero point, and bytes past the last channel are zeros.
  template <int kPitch>
  INLINE void load(const Arguments& arguments, char* rows) const {
    constexpr unsigned kPieces = ceil_div(kInputBytes, 32) * 2, kAll = volume(kLoaded) * kPieces;
    constexpr unsigned kPadding = (kInputZeroPoint & 0xff) * 0x01010101u;
#pragma unroll
    for (unsigned first = 0; first < kAll; first += kThreads) {
      const unsigned piece = first + threadIdx.x, row = piece / kPieces;
      if (piece >= kAll) break;
      const int byte = piece % kPieces * 16;
      const int bytes = kInputBytes % 32 == 0 ? 16 : min(kInputBytes - byte, 16);
      const int pixel = input_pixel(row);
      char* to = rows + row * kPitch + byte;
      if (pixel >= 0 && bytes > 0)
        copy_piece(to,
                   static_cast<const char*>(arguments.input) +
                       offset_of<kInput>(pixel) * size_of(kInput.type) + byte,
                   bytes);
      else
        *reinterpret_cast<uint4*>(to) = {kPadding, kPadding, kPadding, kPadding};
    }
    commit_copies();
  }

 private:
  INLINE int input_pixel(unsigned row) const {
    if constexpr (kIsPerPixel) return pixel(row);
    Position at = tap_position(kWindow, origin, 0);
    at.h += row / kLoaded.w;
    at.w += row % kLoaded.w;
    if constexpr (kHasOneTap) {
      if (pixel(row) < 0) return -1;
      at = tap_position(kWindow, position_of(pixel(row), kWindow.output), 0);
    }
    return is_inside(at, kWindow.input) ? pixel_at(at, kWindow.input) : -1;
  }
};
