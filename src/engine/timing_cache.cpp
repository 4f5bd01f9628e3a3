#include "engine/timing_cache.h"

#include <optional>
#include <utility>

#include "core/error.h"
#include "core/files.h"
#include "core/folder_lock.h"
#include "core/hash.h"
#include "engine/archive_table.h"

namespace qfuse::engine {
namespace {

// The file is this, the checksum of the rest in hexadecimal, and a FlatBuffer.
constexpr std::string_view kTimingMagic = "\x89QFTIME\n";
constexpr std::size_t kTimingHeaderBytes = kTimingMagic.size() + 16;

std::string timing_header(std::string_view table) {
  return formatted("{}{:016x}", kTimingMagic, checksum(table));
}

/// Absent if the file is damaged. Throws Error if it is unreadable or another tool's.
std::optional<plan::KernelArchive> read_timings(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::string file = std::filesystem::exists(path, ignored) ? read_file(path) : "";
  if (file.empty()) return plan::KernelArchive{};
  if (!file.starts_with(kTimingMagic))
    fail("qfuse did not write '{}'; name another file", path.string());
  const std::string_view table =
      std::string_view(file).substr(std::min(kTimingHeaderBytes, file.size()));
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(table.data());
  if (!file.starts_with(timing_header(table)) || table.size() >= FLATBUFFERS_MAX_BUFFER_SIZE ||
      !flatbuffers::Verifier(bytes, table.size()).VerifyBuffer<schema::Timings>(nullptr))
    return std::nullopt;
  return read_archive(flatbuffers::GetRoot<schema::Timings>(bytes)->archive());
}

}  // namespace

TimingCache::TimingCache(const Options& options)
    : options_(options), may_write_(!options.timing_cache.empty()) {
  if (!may_write_) return;
  try {
    if (auto entries = read_timings(options.timing_cache))
      entries_ = std::move(*entries);
    else
      warn(formatted("the timing cache '{}' is damaged, and is made again",
                     options.timing_cache.string()));
  } catch (const Error& error) {
    may_write_ = false;
    warn(formatted("the timing cache is neither used nor changed: {}", error.what()));
  }
}

void TimingCache::add(const plan::Program& program) {
  if (may_write_) write_with(program.archive());
}

void TimingCache::add(const plan::Resizer& resizer) {
  if (may_write_) write_with(resizer.archive());
}

void TimingCache::write_with(plan::KernelArchive added) {
  entries_.merge(added);
  const std::filesystem::path& path = options_.timing_cache;
  try {
    // Other builds may have added to the file since this one read it.
    const FolderLock turn(std::filesystem::absolute(path).parent_path());
    entries_.merge(read_timings(path).value_or(plan::KernelArchive{}));
    flatbuffers::FlatBufferBuilder builder;
    builder.Finish(schema::CreateTimings(builder, add_archive(builder, entries_)));
    write_file(path, timing_header(view_of(builder)).append(view_of(builder)));
  } catch (const Error& error) {
    warn(formatted("the timing cache is not kept: {}", error.what()));
  }
}

void TimingCache::warn(const std::string& message) const {
  if (options_.on_message) options_.on_message(Severity::warning, message);
}

}  // namespace qfuse::engine
