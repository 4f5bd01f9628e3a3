#pragma once

#include <filesystem>
#include <span>
#include <string_view>

// How qfuse writes every result, report and cache.

namespace qfuse {

/// Throws Error if `path` is a folder, lies in none, or is one of `inputs` under any name or link.
void check_destination(const std::filesystem::path& path,
                       std::span<const std::filesystem::path> inputs = {});

/// Whether two paths lead to one file, which need not exist yet.
bool same_file(const std::filesystem::path& one, const std::filesystem::path& other);

/// Writes beside the file and renames, so that readers see the old file or the whole new one. It
/// follows links, and keeps the old file's mode and, where it may, its owner. It throws Error as
/// check_destination() does or if the write fails, and the old file then stays as it was.
void write_file(const std::filesystem::path& path, std::string_view bytes,
                std::span<const std::filesystem::path> inputs = {});

}  // namespace qfuse
