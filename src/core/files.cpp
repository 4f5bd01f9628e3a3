#include "core/files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <random>

#include "core/error.h"
#include "core/interrupt.h"

namespace qfuse {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

[[noreturn]] void refuse_to_write(const fs::path& path, std::string_view reason) {
  fail("cannot write '{}': {}", path.string(), reason);
}

/// The links of /proc stand for open files, such as standard output, and not for names.
bool is_descriptor(const fs::path& place) { return place.native().starts_with("/proc/"); }

/// Where the path's links lead, even if nothing is there yet.
fs::path place_of(const fs::path& path) {
  constexpr int kMostLinks = 40;
  std::error_code ignored;
  fs::path place = fs::absolute(path, ignored);
  for (int links = 0; links < kMostLinks; ++links) {
    const fs::path folder = fs::weakly_canonical(place.parent_path(), ignored);
    if (!folder.empty()) place = folder / place.filename();
    if (is_descriptor(place) || !fs::is_symlink(place, ignored)) return place;
    place = folder / fs::read_symlink(place, ignored);
  }
  refuse_to_write(path, std::strerror(ELOOP));
}

// These leave the reason for a failure in errno.

bool write_all(const File& file, std::string_view bytes) {
  return std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
         std::fflush(file.get()) == 0;
}

void take_owner_and_mode(int descriptor, const struct stat& old) {
  // Only root may give a file away. Another group must not gain the old one's rights.
  const bool has_group = fchown(descriptor, old.st_uid, old.st_gid) == 0 ||
                         fchown(descriptor, static_cast<uid_t>(-1), old.st_gid) == 0;
  fchmod(descriptor, old.st_mode & (has_group ? 07777U : 07707U));
}

bool write_replacement(const fs::path& temporary, const fs::path& place, std::string_view bytes) {
  File file(std::fopen(temporary.c_str(), "wbxe"));
  if (!file) return false;
  struct stat old {};
  const bool replaces = stat(place.c_str(), &old) == 0;
  if (replaces) take_owner_and_mode(fileno(file.get()), old);
  // Without the fsync, a power cut could leave neither the old content nor the new.
  return write_all(file, bytes) && (!replaces || fsync(fileno(file.get())) == 0) &&
         std::fclose(file.release()) == 0 && std::rename(temporary.c_str(), place.c_str()) == 0;
}

}  // namespace

std::string read_file(const fs::path& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  std::string bytes;
  std::error_code is_no_plain_file;
  if (const auto size = fs::file_size(path, is_no_plain_file); !is_no_plain_file)
    bytes.reserve(size);
  std::array<char, 1 << 16> block{};
  while (file && !std::feof(file.get()) && !std::ferror(file.get())) {
    poll_interrupt();
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
  }
  if (!file || std::ferror(file.get()))
    fail("cannot read '{}': {}", path.string(), std::strerror(errno));
  return bytes;
}

bool same_file(const fs::path& one, const fs::path& other) {
  std::error_code ignored;
  return !one.empty() && !other.empty() &&
         (fs::equivalent(one, other, ignored) || place_of(one) == place_of(other));
}

void check_destination(const fs::path& path, std::span<const fs::path> inputs) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) refuse_to_write(path, "it is a folder; expected a file");
  if (fs::is_other(path, ignored)) return;
  for (const fs::path& file : {path, place_of(path)})
    if (file.has_parent_path() && !fs::is_directory(file.parent_path(), ignored))
      refuse_to_write(path, formatted("there is no folder '{}'", file.parent_path().string()));
  for (const fs::path& input : inputs)
    if (fs::equivalent(path, input, ignored))
      refuse_to_write(path,
                      formatted("it is the input '{}'; expected another file", input.string()));
}

void write_file(const fs::path& path, std::string_view bytes, std::span<const fs::path> inputs) {
  check_destination(path, inputs);
  const fs::path place = place_of(path);
  std::error_code ignored;
  // A rename would replace a device or a pipe instead of writing to it.
  if (is_descriptor(place) || fs::is_other(place, ignored)) {
    const File file(std::fopen(path.c_str(), "abe"));
    if (!file || !write_all(file, bytes)) refuse_to_write(path, std::strerror(errno));
    return;
  }
  const fs::path temporary =
      place.parent_path() / formatted(".qfuse-{:08x}.tmp", std::random_device{}());
  if (write_replacement(temporary, place, bytes)) return;
  const int reason = errno;
  fs::remove(temporary, ignored);
  refuse_to_write(path, std::strerror(reason));
}

}  // namespace qfuse
