#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace qfuse::images {

/// Rows of pixels, whose channels run from 0 to kWhite.
struct Picture {
  static constexpr float kWhite = 65535;

  int height = 0;
  int width = 0;
  int channels = 0;
  std::vector<std::uint16_t> levels;
};

/// Throws Error, which says what to install, if the image library is missing.
void load_image_library();

/// Decodes an image as grey (1 channel), RGB (3) or RGBA (4), whatever the file holds, and turns it
/// as its EXIF data says. An alpha that is not wanted is dropped. Throws Error with the reason.
Picture decode_picture(std::string_view bytes, int channels);

}  // namespace qfuse::images
