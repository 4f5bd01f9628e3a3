#include "core/files.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <random>

#include "core/error.h"

namespace qfuse {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

/// Leaves the reason for a failure in errno.
bool write_whole(const std::filesystem::path& path, std::string_view bytes) {
  File file(std::fopen(path.c_str(), "wb"));
  return file && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
         std::fclose(file.release()) == 0;
}

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (file && !std::feof(file.get()) && !std::ferror(file.get()))
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
  if (!file || std::ferror(file.get()))
    fail("cannot read '{}': {}", path.string(), std::strerror(errno));
  return bytes;
}

void replace_file(const std::filesystem::path& path, std::string_view bytes) {
  std::error_code ignored;
  // A rename would replace a device or a pipe, such as /dev/stdout, instead of writing to it.
  if (std::filesystem::is_other(path, ignored)) {
    if (!write_whole(path, bytes))
      fail("cannot write '{}': {}", path.string(), std::strerror(errno));
    return;
  }
  const std::filesystem::path target =
      std::filesystem::is_symlink(path, ignored) ? std::filesystem::weakly_canonical(path) : path;
  const std::filesystem::path temporary =
      target.parent_path() / formatted(".qfuse-{:08x}.tmp", std::random_device{}());
  if (write_whole(temporary, bytes) && std::rename(temporary.c_str(), target.c_str()) == 0) return;
  const int reason = errno;
  std::filesystem::remove(temporary, ignored);
  fail("cannot write '{}': {}", path.string(), std::strerror(reason));
}

}  // namespace qfuse
