#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace qfuse {

/// How an image becomes an input: (pixel - mean) / deviation, with pixels from 0 to `white`.
/// A uint8 input takes the pixels as they are. What is left unset comes from the model's metadata,
/// where quantize() records it.
struct ImageOptions {
  enum class Fit : std::uint8_t {
    crop,       ///< Scales it to cover the input, and takes the middle.
    stretch,    ///< Scales its height and width apart.
    letterbox,  ///< Scales it to lie within the input, and fills the rest with the grey 114.
  };

  /// Height and width. By default the model's.
  std::optional<std::int64_t> height;
  std::optional<std::int64_t> width;
  /// By default crop, but letterbox for a detector of Ultralytics.
  std::optional<Fit> fit;
  float white = 1;
  /// One number, or one for each of the input's channels. If only one of them is given, the other
  /// is 0 or 1. If neither is, and `white` is 1, the model's metadata must state them.
  std::vector<float> mean;
  std::vector<float> deviation;
  bool bgr = false;  ///< Whether the input's first channel is blue.
};

/// How the bytes of a camera's or a decoder's frame hold its pixels.
enum class PixelFormat : std::uint8_t {
  rgb,       ///< N x H x W x 3.
  bgr,       ///< Likewise.
  nv12,      ///< N x 3H/2 x W: H rows of Y, then H/2 rows of pairs of U and V. BT.601, 16 to 235.
  nv12_709,  ///< The same with the colours of BT.709, which HD video has.
};

}  // namespace qfuse
