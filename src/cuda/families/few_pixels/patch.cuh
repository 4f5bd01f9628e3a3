// A block's output pixels, and the input under them in shared memory.
//
// Under a window of one tap, a tile is kPixels consecutive pixels. Otherwise it is a patch of
// kTile, whose input is loaded once with its halo.
#pragma once

#include "device/common/copies.cuh"
#include "device/common/epilogue.cuh"

constexpr int kInputBytes = kInput.channels * size_of(kInput.type);

/// The compiler would keep all that follows from threadIdx.x through the loop over tiles, in the
/// registers that the weights need.
INLINE unsigned thread_index() {
  unsigned index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index % kThreads;
}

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

  /// The input pixel in a loaded row, or -1.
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

/// A thread's pieces of a patch's input. Their addresses are worked out before that input is ready.
template <int kPitch>
struct InputPieces {
  static constexpr unsigned kOfAPixel = ceil_div(kInputBytes, 32) * 2;
  static constexpr unsigned kAll = volume(kLoaded) * kOfAPixel, kCount = ceil_div(kAll, kThreads);

  const unsigned thread = thread_index();
  const char* from[kCount];  ///< Null if there is nothing to copy.
  unsigned to[kCount];

  /// Writes the padding, which is the zero point.
  INLINE InputPieces(const Arguments& arguments, const Patch& patch, char* rows) {
    constexpr unsigned kPadding = (kInputZeroPoint & 0xff) * 0x01010101u;
#pragma unroll
    for (unsigned i = 0; i < kCount; ++i) {
      const unsigned piece = i * kThreads + thread, row = piece / kOfAPixel;
      const int pixel = patch.input_pixel(row);
      const bool is_copied = piece < kAll && pixel >= 0 && bytes_of(i) > 0;
      const char* first = static_cast<const char*>(arguments.input) +
                          offset_of<kInput>(pixel) * size_of(kInput.type);
      char* place = rows + row * kPitch + byte_of(i);
      if (piece < kAll && !is_copied)
        *reinterpret_cast<uint4*>(place) = {kPadding, kPadding, kPadding, kPadding};
      from[i] = is_copied ? first + byte_of(i) : nullptr;
      to[i] = shared_address(place);
      asm volatile("" : "+l"(from[i]), "+r"(to[i]));
    }
  }

  /// A piece that ends after the last channel is filled up with zeros.
  INLINE void start_copies() const {
#pragma unroll
    for (unsigned i = 0; i < kCount; ++i)
      if (from[i] != nullptr) copy_piece(shared_pointer(to[i]), from[i], bytes_of(i));
    commit_copies();
  }

 private:
  INLINE int byte_of(unsigned i) const { return (i * kThreads + thread) % kOfAPixel * 16; }
  INLINE int bytes_of(unsigned i) const {
    return kInputBytes % 32 == 0 ? 16 : min(kInputBytes - byte_of(i), 16);
  }
};
