#include "images/picture.h"

// GraphicsMagick's header needs these first.
#include <sys/types.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
// clang-format off
#include <magick/api.h>
// clang-format on

#include "core/error.h"
#include "core/shared_library.h"

namespace qfuse::images {
namespace {

/// The library also reads formats that run programs or open other files, whatever a file's name.
constexpr std::array<std::string_view, 10> kFormats{"JPEG",    "PNG", "BMP", "WEBP", "TIFF",
                                                    "BIGTIFF", "GIF", "PBM", "PGM",  "PPM"};
constexpr std::uint64_t kMostPixels = 1 << 28;

struct Magick {
  void* library;
  QFUSE_SYMBOL(InitializeMagickEx);
  QFUSE_SYMBOL(GetExceptionInfo);
  QFUSE_SYMBOL(DestroyExceptionInfo);
  QFUSE_SYMBOL(GetMagickFileFormat);
  QFUSE_SYMBOL(CloneImageInfo);
  QFUSE_SYMBOL(DestroyImageInfo);
  QFUSE_SYMBOL(PingBlob);
  QFUSE_SYMBOL(BlobToImage);
  QFUSE_SYMBOL(DestroyImageList);
  QFUSE_SYMBOL(GetImageProfile);
  QFUSE_SYMBOL(SetImageProfile);
  QFUSE_SYMBOL(GetImageAttribute);
  QFUSE_SYMBOL(AutoOrientImage);
  QFUSE_SYMBOL(TransformColorspace);
  QFUSE_SYMBOL(DispatchImage);
};

const Magick& magick() {
  static const Magick kApi = [] {
    void* library = dlopen("libGraphicsMagick-Q16.so.3", RTLD_NOW);
    if (library == nullptr)
      fail(
          "reading images needs GraphicsMagick: {}\n"
          "  help: install the package libgraphicsmagick-q16-3, or give the samples as arrays",
          dlerror());
    const Magick api{library};
    ExceptionInfo ignored;
    api.GetExceptionInfo(&ignored);
    api.InitializeMagickEx(nullptr, MAGICK_OPT_NO_SIGNAL_HANDER, &ignored);
    api.DestroyExceptionInfo(&ignored);
    return api;
  }();
  return kApi;
}

/// The library skips this chunk of a PNG file.
std::string_view exif_chunk(std::string_view png) {
  constexpr std::size_t kSignature = 8;
  constexpr std::size_t kFrame = 12;  // a length, a type and a checksum
  for (std::size_t at = kSignature; at + kFrame <= png.size();) {
    std::size_t length = 0;
    for (const char byte : png.substr(at, 4)) length = 256 * length + (byte & 0xff);
    if (png.substr(at + 4, 4) == "eXIf") return png.substr(at + 8, length);
    at += kFrame + length;
  }
  return {};
}

OrientationType orientation_of(Image& image, std::string_view file) {
  const Magick& api = magick();
  std::size_t length = 0;
  const unsigned char* profile = api.GetImageProfile(&image, "EXIF", &length);
  std::string exif(profile, profile + length);
  if (exif.empty() && std::string_view(image.magick) == "PNG") exif = exif_chunk(file);
  if (exif.empty()) return image.orientation;
  // The library reads only the form that JPEG files have.
  if (!exif.starts_with("Exif")) exif.insert(0, std::string_view("Exif\0\0", 6));
  api.SetImageProfile(&image, "EXIF", reinterpret_cast<unsigned char*>(exif.data()), exif.size());
  const ImageAttribute* tag = api.GetImageAttribute(&image, "EXIF:Orientation");
  const int turn = tag != nullptr ? std::atoi(tag->value) : 0;
  return turn > 0 && turn <= LeftBottomOrientation ? static_cast<OrientationType>(turn)
                                                   : image.orientation;
}

}  // namespace

void load_image_library() { magick(); }

Picture decode_picture(std::string_view bytes, int channels) {
  const Magick& api = magick();
  ExceptionInfo problem;
  api.GetExceptionInfo(&problem);
  const std::unique_ptr<ExceptionInfo, decltype(api.DestroyExceptionInfo)> release(
      &problem, api.DestroyExceptionInfo);
  const auto owned = [&](Image* image) {
    std::unique_ptr<Image, decltype(api.DestroyImageList)> owner(image, api.DestroyImageList);
    if (image == nullptr || problem.severity >= ErrorException)
      fail("it is not a whole image ({})", problem.reason != nullptr ? problem.reason : "damaged");
    return owner;
  };

  const std::unique_ptr<ImageInfo, decltype(api.DestroyImageInfo)> how(api.CloneImageInfo(nullptr),
                                                                       api.DestroyImageInfo);
  if (!bytes.empty())
    api.GetMagickFileFormat(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
                            how->magick, sizeof how->magick, &problem);
  if (std::ranges::count(kFormats, how->magick) == 0)
    fail("it is not a JPEG, PNG, BMP, WebP, TIFF, GIF or PNM image");
  how->subrange = 1;  // Only the first page or frame.
  auto image = owned(api.PingBlob(how.get(), bytes.data(), bytes.size(), &problem));
  if (std::uint64_t{image->columns} * image->rows > kMostPixels)
    fail("it has {}x{} pixels; expected at most {}", image->columns, image->rows, kMostPixels);
  if (image->depth > 16)
    fail("it has {} bits a channel; expected at most 16, or else a .npy file", image->depth);
  image = owned(api.BlobToImage(how.get(), bytes.data(), bytes.size(), &problem));

  if (const OrientationType turn = orientation_of(*image, bytes); turn > TopLeftOrientation)
    image = owned(api.AutoOrientImage(image.get(), turn, &problem));
  api.TransformColorspace(image.get(), RGBColorspace);

  Picture picture{static_cast<int>(image->rows), static_cast<int>(image->columns), channels};
  picture.levels.resize(image->rows * image->columns * channels);
  const char* order = channels == 1 ? "I" : channels == 3 ? "RGB" : "RGBA";
  if (api.DispatchImage(image.get(), 0, 0, image->columns, image->rows, order, ShortPixel,
                        picture.levels.data(), &problem) == MagickFail)
    fail("its pixels cannot be read");
  return picture;
}

}  // namespace qfuse::images
