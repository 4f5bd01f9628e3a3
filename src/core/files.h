#pragma once

#include <filesystem>
#include <string>

#include "qfuse/files.h"

namespace qfuse {

/// The file's bytes. Throws Error with the path and the system's reason.
std::string read_file(const std::filesystem::path& path);

}  // namespace qfuse
