#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "qfuse/model.h"
#include "trtexec/flags.h"
#include "trtexec/lists.h"

// The files of bare bytes that --dumpRawBindingsToFile and --saveDebugTensors write.

namespace qfuse::cli::trtexec {

/// Each tensor of --saveDebugTensors with its file. Throws Error for one that is not marked.
std::vector<Entry> debug_files(const Flags& flags, const Model& model);

/// None of them replaces a file of `read`.
void write_raw_files(const Flags& flags, const Model& model, const NamedTensors& inputs,
                     const NamedTensors& outputs, const std::vector<std::filesystem::path>& read);

}  // namespace qfuse::cli::trtexec
