#pragma once

#include <cstdint>

#include "plan/ir/epilogue.h"
#include "qfuse/tensor.h"

// The inner loops of the CPU back end, compiled once for each instruction set.
//
// The linker keeps one copy of an inline function, and may pick the one with the widest
// instructions. So code in this folder calls no inline function from outside it, not even of the
// standard library, and all of its own are templates over a type from an unnamed namespace.

namespace qfuse::cpu {

/// Kernels work on tiles of floats: a row per pixel, kTileChannels apart and aligned to 64 bytes.
constexpr std::int64_t kTileChannels = 64;
constexpr std::int64_t kTileRows = 24;
constexpr std::int64_t kTileSize = kTileRows * kTileChannels;

/// A product is fastest on a multiple of this many rows.
constexpr std::int64_t kProductRows = 6;

/// The part of a tile that is in use. Kernels read and write whole vectors, so an array with a
/// value per channel must be readable for kTileChannels.
struct Tile {
  std::int64_t rows;
  std::int64_t channels;
};

/// Where a tile's elements lie in a tensor. Offsets and strides count elements.
struct TileAddress {
  void* data;
  DType type;
  std::int64_t channel_stride;
  std::int64_t row_offsets[kTileRows];
};

/// Rows of patches times a panel of weights. Both are made of 32-bit words: one float, or
/// Kernels::codes_per_word codes, which are unsigned in patches and signed in weights.
struct Product {
  const void* patches;
  std::int64_t patch_pitch;  ///< In words.
  std::int64_t words;
  const void* weights;  ///< words x panel_filters.
  std::int64_t panel_filters;

  // On codes, the result is offsets[filter] + the sum of products - patch_sums[row] *
  // zero_points[filter], modulo 2^32. Without zero_points there is no last term.
  const std::uint32_t* offsets;
  const std::uint32_t* zero_points;
  const std::uint32_t* patch_sums;
};

/// A window over each row's input, one channel at a time.
struct Windows {
  /// The taps of one window that lie inside the input.
  struct Taps {
    std::int64_t count[3];
    std::int64_t first;  ///< Its index among all taps of the kernel.
    float divisor;       ///< Of an average.
  };

  TileAddress input;  ///< Of each row's first tap.
  Taps taps[kTileRows];
  std::int64_t input_step[3];  ///< From one tap to the next, in elements.
  std::int64_t kernel[3];
  float zero_point;          ///< Of an average.
  float lowest;              ///< The maximum of no taps.
  const float* weights;      ///< Taps x kTileChannels.
  const float* zero_points;  ///< Of a weighted sum: kTileChannels.
};

struct Kernels {
  std::int64_t lanes;           ///< Floats per vector.
  std::int64_t panel_filters;   ///< The most that a Product may have. Divides kTileChannels.
  std::int64_t codes_per_word;  ///< 4 bytes, or 2 codes widened to 16 bits.
  std::int32_t code_shift;      ///< What a Product takes from each code of a patch.

  void (*multiply_codes)(Tile tile, const Product& product, float* out);
  void (*multiply_floats)(Tile tile, const Product& product, float* out);

  void (*window_maximum)(Tile tile, const Windows& windows, float* out);
  void (*window_average)(Tile tile, const Windows& windows, float* out);
  void (*window_weighted_sum)(Tile tile, const Windows& windows, float* out);

  void (*load)(Tile tile, const TileAddress& from, float* out);
  void (*store)(Tile tile, const float* x, const TileAddress& to);
  void (*widen_halves)(const std::uint16_t* halves, std::int64_t count, float* out);

  // The steps of plan/ir/epilogue.h. `out` may be one of the inputs.
  void (*affine)(Tile tile, const float* x, const float* scale, const float* bias, float* out);
  void (*scaled_sum)(Tile tile, const float* x, float scale, const float* y, float* out);
  void (*divide)(Tile tile, const float* x, const float* divisor, float* out);
  void (*activate)(Tile tile, const float* x, plan::Activation function, float* out);
  void (*product)(Tile tile, const float* x, const float* y, float* out);
  void (*quotient)(Tile tile, const float* x, const float* y, float* out);
  void (*clamp)(Tile tile, const float* x, float lowest, float highest, float* out);
  void (*leak)(Tile tile, const float* x, const float* slope, float* out);
  void (*curve)(Tile tile, const float* x, plan::Curve::Function function, float gain, float* out);
  void (*power)(Tile tile, const float* x, float exponent, float* out);
  void (*round)(Tile tile, const float* x, DType type, std::int32_t zero_point, float* out);

  /// For a tile of any height: makes each x exp(x - its column's maximum), and adds up each column.
  void (*exponentiate_columns)(Tile tile, float* x, float* sums);
};

// Kernels::load and Kernels::store for i32 and i64, one element at a time. The store saturates.
void load_integers(Tile tile, const TileAddress& from, float* out);
void store_integers(Tile tile, const float* x, const TileAddress& to);
/// Kernels::store for a float64 port.
void store_doubles(Tile tile, const float* x, const TileAddress& to);

extern const Kernels kPortableKernels;
#if defined(__x86_64__)
extern const Kernels kAvx2Kernels;
extern const Kernels kAvxVnniKernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kAvx512VnniKernels;
#elif defined(__aarch64__)
extern const Kernels kNeonDotKernels;
#endif

}  // namespace qfuse::cpu
