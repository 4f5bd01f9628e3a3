#include "cuda/jit/cache.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <tuple>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/files.h"
#include "core/hash.h"

namespace qfuse::cuda {
namespace {

namespace fs = std::filesystem;

/// A file is this line, then the value.
std::string header_for(std::string_view value) { return formatted("{:016x}\n", checksum(value)); }
constexpr std::size_t kHeaderBytes = 17;

std::optional<std::string> read_entry(const std::filesystem::path& path) {
  try {
    const std::string file = read_file(path);
    if (file.size() < kHeaderBytes) return std::nullopt;
    std::string value = file.substr(kHeaderBytes);
    std::error_code is_read_only;
    fs::last_write_time(path, fs::file_time_type::clock::now(), is_read_only);
    if (file.starts_with(header_for(value))) return value;
  } catch (const Error&) {
    // Missing or unreadable: the entry is made again.
  }
  return std::nullopt;
}

std::uintmax_t limit_from_environment() {
  constexpr std::uint32_t kUsualMegabytes = 2048;
  const char* given = std::getenv("QFUSE_CACHE_MEGABYTES");
  const std::string_view text = given != nullptr ? given : "";
  std::uint32_t megabytes = kUsualMegabytes;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (!text.empty() && (error != std::errc{} || end != text.data() + text.size()))
    fail("QFUSE_CACHE_MEGABYTES is '{}'; expected a whole number, such as {}", text,
         kUsualMegabytes);
  return std::uintmax_t{megabytes} << 20U;
}

/// The folder may hold other files too.
bool is_entry(const fs::path& path) {
  const std::string stem = path.stem();
  const fs::path extension = path.extension();
  return stem.size() == fingerprint("").size() &&
         stem.find_first_not_of("0123456789abcdef") == std::string::npos &&
         (extension == ".cubin" || extension == ".tactic" || extension == ".network" ||
          extension == ".branches");
}

/// Deletes the entries that were used longest ago, until at most `most` bytes are left. Returns
/// how many are.
std::uintmax_t prune(const fs::path& folder, std::uintmax_t most) {
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> entries;
  std::uintmax_t total = 0;
  std::error_code error;  // Other builds delete files too.
  for (const fs::directory_entry& file : fs::directory_iterator(folder, error)) {
    if (!is_entry(file.path())) continue;
    const std::uintmax_t bytes = file.file_size(error);
    if (error) continue;
    entries.emplace_back(file.last_write_time(error), bytes, file.path());
    total += bytes;
  }
  std::ranges::sort(entries);
  for (const auto& [used, bytes, path] : entries) {
    if (total <= most) break;
    fs::remove(path, error);
    total -= bytes;
  }
  return total;
}

}  // namespace

Cache::Cache(std::filesystem::path folder, plan::KernelArchive preloaded, Warn warn)
    : folder_(std::move(folder)),
      limit_bytes_(limit_from_environment()),
      entries_(std::move(preloaded)),
      warn_(std::move(warn)) {}

std::string Cache::key(std::string_view description, std::string_view extension) {
  return formatted("{}.{}", fingerprint(description), extension);
}

std::optional<std::string> Cache::find(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end()) {
    if (last_uses_.contains(key)) last_uses_[key] = ++uses_;
    return found->second;
  }
  if (folder_.empty()) return std::nullopt;
  std::optional<std::string> value = read_entry(folder_ / key);
  if (value) remember(key, *value);
  return value;
}

void Cache::store(const std::string& key, const std::string& value) {
  const std::optional<std::string> failure = store_quietly(key, value);
  if (!failure) return;
  const std::scoped_lock lock(mutex_);
  if (const Warn warn = std::exchange(warn_, nullptr))
    warn(formatted("kernels will not be cached: {}", *failure));
}

std::optional<std::string> Cache::store_quietly(const std::string& key, const std::string& value) {
  const std::scoped_lock lock(mutex_);
  remember(key, value);
  if (folder_.empty()) return std::nullopt;
  try {
    std::error_code reported_by_the_write;
    std::filesystem::create_directories(folder_, reported_by_the_write);
    write_file(folder_ / key, header_for(value) + value);
    const std::uintmax_t bytes = kHeaderBytes + value.size();
    // Going below the limit spares the next entries a look at the whole folder.
    room_bytes_ = bytes <= room_bytes_ ? room_bytes_ - bytes
                                       : limit_bytes_ - prune(folder_, limit_bytes_ / 10 * 9);
  } catch (const Error& error) {
    return error.what();
  }
  return std::nullopt;
}

void Cache::remember(const std::string& key, const std::string& value) {
  entries_[key] = value;
  if (key.ends_with(".cubin")) last_uses_[key] = ++uses_;
}

std::shared_ptr<void> Cache::pin() {
  const std::scoped_lock lock(mutex_);
  ++pins_;
  return {nullptr, [this](void*) { unpin(); }};
}

void Cache::unpin() {
  const std::scoped_lock lock(mutex_);
  if (--pins_ > 0) return;
  std::map<std::uint64_t, std::string, std::greater<>> latest_first;
  for (const auto& [key, use] : last_uses_) latest_first[use] = key;
  std::size_t bytes = 0;
  for (const auto& [use, key] : latest_first) {
    bytes += entries_[key].size();
    if (bytes <= kMemoryBytes) continue;
    entries_.erase(key);
    last_uses_.erase(key);
  }
}

}  // namespace qfuse::cuda
