#include "api/data/npz.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>

#include "core/error.h"
#include "qfuse/npy.h"

namespace qfuse {
namespace {

using Archive = std::unique_ptr<void, decltype(&unzClose)>;

Archive open_archive(const std::filesystem::path& path) {
  Archive archive(unzOpen64(path.c_str()), unzClose);
  if (!archive) fail("cannot read '{}': it is not a whole .npz file", path.string());
  return archive;
}

/// The rows of an array in Fortran order lie all over it, and a member can only be read forwards.
/// So it is copied to a temporary file, when more than its header is first asked for.
NpyFile::Reader unpacking_once(NpyFile::Reader read, std::size_t bytes) {
  return [read = std::move(read), bytes, copy = std::shared_ptr<std::FILE>()](
             std::size_t offset, std::size_t count) mutable {
    constexpr std::size_t kPiece = 1 << 20;
    if (!copy && offset == 0) return read(offset, count);
    if (!copy) {
      const std::shared_ptr<std::FILE> file(std::tmpfile(), [](std::FILE* open) {
        if (open != nullptr) std::fclose(open);
      });
      for (std::size_t at = 0; at < bytes; at += kPiece)
        if (const std::string piece = read(at, kPiece);
            !file || std::fwrite(piece.data(), 1, piece.size(), file.get()) != piece.size() ||
            std::fflush(file.get()) != 0)
          fail("there is no room to unpack it: {}", std::strerror(errno));
      copy = file;
    }
    return read_at(copy.get(), offset, count);
  };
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
      const std::size_t bytes = info.uncompressed_size;
      NpyFile file(path.string() + ":" + name, bytes, read);
      if (file.header().fortran_order && bytes > kMostBytesInOnePass)
        file = NpyFile(file.name(), bytes, unpacking_once(read, bytes));
      arrays.emplace_back(name, std::move(file));
    } catch (const UnreadType&) {
      continue;  // such as the names of the classes
    }
  }
  return arrays;
}

Tensor read_array(const std::filesystem::path& path, std::string_view name, bool needs_name) {
  // A pipe can be read only once, and holds no archive.
  std::error_code ignored;
  std::array<char, 2> start{};
  if (std::filesystem::is_regular_file(path, ignored))
    std::ifstream(path).read(start.data(), start.size());
  if (start != std::array{'P', 'K'}) return read_npy(path);

  const auto arrays = NpzReader().arrays_in(path);
  std::string names;
  for (const auto& [own, file] : arrays) {
    if (own == name || (arrays.size() == 1 && !needs_name)) return file.read();
    names += formatted("{}'{}'", names.empty() ? "" : ", ", own);
  }
  fail("'{}' has no array '{}'; it has {}", path.string(), name,
       names.empty() ? "none of numbers" : names);
}

}  // namespace qfuse
