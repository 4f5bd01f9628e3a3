#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "qfuse/images.h"

// How a picture of one size becomes one of another, for image files and for an engine's frames.

namespace qfuse {

constexpr int kLetterboxGrey = 114;

std::string_view name_of(PixelFormat pixels);
std::string_view name_of(ImageOptions::Fit fit);
std::optional<PixelFormat> find_pixel_format(std::string_view name);
std::optional<ImageOptions::Fit> find_fit(std::string_view name);

inline bool is_nv12(PixelFormat pixels) {
  return pixels == PixelFormat::nv12 || pixels == PixelFormat::nv12_709;
}

/// What each step of Y above 16, and of U and V from 128, adds to the levels of the colours.
struct YuvGains {
  float y, red_v, green_u, green_v, blue_u;
};
YuvGains yuv_gains(PixelFormat pixels);

/// The shares of red, green and blue in a grey.
inline constexpr std::array kGreyShares{0.299F, 0.587F, 0.114F};

/// `length` pixels are scaled to `scaled`, which lie in the middle of `result`.
struct FittedAxis {
  std::int64_t length = 1;
  std::int64_t scaled = 1;
  std::int64_t result = 1;

  /// The pixels that make one of the result. None for a border.
  struct Taps {
    std::int64_t first = 0;
    std::vector<float> weights;
  };

  /// Bilinear, and widened when it shrinks, as in Pillow.
  std::vector<Taps> taps() const;
};

using Sides = std::array<std::int64_t, 2>;  ///< Height and width.

std::array<FittedAxis, 2> fit_axes(Sides picture, Sides result, ImageOptions::Fit fit);

}  // namespace qfuse
