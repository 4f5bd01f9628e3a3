#include "cuda/cache.h"

#include <utility>

#include "core/error.h"
#include "core/files.h"
#include "core/hash.h"
#include "cuda/kernels/embedded.h"
#include "qfuse/version.h"

namespace qfuse::cuda {
namespace {

/// A file is this line, then the value.
std::string header_for(std::string_view value) { return formatted("{:016x}\n", checksum(value)); }
constexpr std::size_t kHeaderBytes = 17;

std::string fingerprint_of_kernels() {
  std::string all(version());
  for (const EmbeddedFile& file : embedded_files()) all += file.text;
  return fingerprint(all);
}

std::optional<std::string> read_entry(const std::filesystem::path& path) {
  try {
    const std::string file = read_file(path);
    if (file.size() < kHeaderBytes) return std::nullopt;
    std::string value = file.substr(kHeaderBytes);
    if (file.starts_with(header_for(value))) return value;
  } catch (const Error&) {
    // Missing or unreadable: the entry is made again.
  }
  return std::nullopt;
}

}  // namespace

Cache::Cache(std::filesystem::path folder, plan::KernelArchive preloaded, Warn warn)
    : folder_(std::move(folder)), entries_(std::move(preloaded)), warn_(std::move(warn)) {}

std::string Cache::key(std::string_view description, std::string_view extension) {
  static const std::string kernels = fingerprint_of_kernels();
  return formatted("{}.{}", fingerprint(formatted("{}{}", kernels, description)), extension);
}

std::optional<std::string> Cache::find(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
  if (folder_.empty()) return std::nullopt;
  std::optional<std::string> value = read_entry(folder_ / key);
  if (value) entries_[key] = *value;
  return value;
}

void Cache::store(const std::string& key, const std::string& value) {
  const std::scoped_lock lock(mutex_);
  entries_[key] = value;
  if (folder_.empty()) return;
  try {
    std::error_code reported_by_the_write;
    std::filesystem::create_directories(folder_, reported_by_the_write);
    replace_file(folder_ / key, header_for(value) + value);
  } catch (const Error& error) {
    if (const Warn warn = std::exchange(warn_, nullptr))
      warn(formatted("kernels will not be cached: {}", error.what()));
  }
}

}  // namespace qfuse::cuda
