#include "api/data/listing.h"

#include <algorithm>
#include <cctype>
#include <cstring>

#include "core/error.h"

namespace qfuse {

namespace fs = std::filesystem;

std::set<fs::path> entries_of(const fs::path& folder) {
  std::error_code error;
  std::set<fs::path> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error))
    if (!entry.path().filename().string().starts_with('.')) entries.insert(entry.path());
  if (error) fail("cannot read '{}': {}", folder.string(), error.message());
  return entries;
}

std::string suffix_of(const fs::path& file) {
  std::string suffix = file.extension().string();
  for (char& letter : suffix) letter = static_cast<char>(std::tolower(letter & 0xff));
  return suffix;
}

void Listing::add(const fs::path& path) {
  static const std::set<std::string> kImages{
      ".jpg", ".jpeg", ".jpe",  ".jfif", ".jif",  ".jfi", ".pjpeg", ".pjp", ".png", ".apng",
      ".bmp", ".dib",  ".webp", ".tif",  ".tiff", ".gif", ".pbm",   ".pgm", ".ppm", ".pnm"};
  static const std::set<std::string> kForeign{".heic", ".heif", ".avif", ".jxl", ".jp2", ".dng",
                                              ".cr2",  ".nef",  ".arw",  ".exr", ".dcm"};
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) {
    if (!folders_.insert(fs::canonical(path)).second) return;
    const std::set<fs::path> entries = entries_of(path);
    std::vector<fs::path> in_order(entries.begin(), entries.end());
    std::ranges::sort(in_order, [](const fs::path& a, const fs::path& b) {
      return strverscmp(a.c_str(), b.c_str()) < 0;
    });
    for (const fs::path& entry : in_order) add(entry);
    return;
  }
  // A link to nothing counts as a file that cannot be read, but a pipe would never end.
  const std::string suffix = fs::is_other(path, ignored) ? "" : suffix_of(path);
  (suffix == ".npy" || suffix == ".npz" ? arrays
   : kImages.contains(suffix)           ? images
   : kForeign.contains(suffix)          ? foreign_images
                                        : others)
      .push_back(path);
}

}  // namespace qfuse
