#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace qfuse {

/// The file's bytes. Throws Error with the path and the system's reason.
std::string read_file(const std::filesystem::path& path);

/// Writes beside `path` and renames, so that readers see the old file or the whole new one.
/// On failure it throws Error and leaves nothing behind.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace qfuse
