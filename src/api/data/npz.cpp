#include "api/data/npz.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <array>

#include "core/error.h"

namespace qfuse {
namespace {

using Archive = std::unique_ptr<void, decltype(&unzClose)>;

Archive open_archive(const std::filesystem::path& path) {
  Archive archive(unzOpen64(path.c_str()), unzClose);
  if (!archive) fail("cannot read '{}': it is not a whole .npz file", path.string());
  return archive;
}

}  // namespace

/// A place in one member. A compressed one can only be read forwards.
class NpzReader::Cursor {
 public:
  std::string read(const std::filesystem::path& path, const unz64_file_pos& member,
                   std::size_t offset, std::size_t count) {
    if (path != path_ || member.num_of_file != member_ || offset < offset_) {
      path_.clear();
      archive_ = open_archive(path);
      require(unzGoToFilePos64(archive_.get(), &member) == UNZ_OK &&
              unzOpenCurrentFile(archive_.get()) == UNZ_OK);
      path_ = path;
      member_ = member.num_of_file;
      offset_ = 0;
    }
    while (offset_ < offset) require(!take(offset - offset_).empty());
    std::string bytes;
    for (std::string piece; bytes.size() < count && !(piece = take(count - bytes.size())).empty();)
      bytes += piece;
    // Only closing it at its end tests the checksum.
    if (unzeof(archive_.get()) == 1) {
      path_.clear();
      require(unzCloseCurrentFile(archive_.get()) == UNZ_OK);
    }
    return bytes;
  }

 private:
  static void require(bool is_whole) {
    if (!is_whole) fail("the archive is damaged");
  }

  std::string take(std::size_t most) {
    std::string piece(std::min<std::size_t>(most, 1 << 20), 0);
    const int count = unzReadCurrentFile(archive_.get(), piece.data(), piece.size());
    require(count >= 0);
    piece.resize(count);
    offset_ += count;
    return piece;
  }

  Archive archive_{nullptr, unzClose};
  std::filesystem::path path_;
  std::uint64_t member_ = 0;
  std::size_t offset_ = 0;
};

NpzReader::NpzReader() : cursor_(std::make_shared<Cursor>()) {}

std::vector<std::pair<std::string, NpyFile>> NpzReader::arrays_in(
    const std::filesystem::path& path) const {
  const Archive archive = open_archive(path);
  std::vector<std::pair<std::string, NpyFile>> arrays;
  for (int status = unzGoToFirstFile(archive.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(archive.get())) {
    unz_file_info64 info{};
    unz64_file_pos member{};
    std::array<char, 1024> file_name{};
    if (status != UNZ_OK || unzGetFilePos64(archive.get(), &member) != UNZ_OK ||
        unzGetCurrentFileInfo64(archive.get(), &info, file_name.data(), file_name.size() - 1,
                                nullptr, 0, nullptr, 0) != UNZ_OK)
      fail("cannot read '{}': the archive is damaged", path.string());
    const std::string_view whole = file_name.data();
    if (!whole.ends_with(".npy")) continue;
    const std::string name(whole.substr(0, whole.rfind('.')));
    const auto read = [cursor = cursor_, path, member](std::size_t offset, std::size_t count) {
      return cursor->read(path, member, offset, count);
    };
    try {
      arrays.emplace_back(name, NpyFile(path.string() + ":" + name, info.uncompressed_size, read));
    } catch (const UnreadType&) {
      continue;  // such as the names of the classes
    }
  }
  return arrays;
}

}  // namespace qfuse
