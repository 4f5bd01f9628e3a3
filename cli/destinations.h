#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "arguments.h"
#include "qfuse/model.h"

// The files that commands write.

namespace qfuse::cli {

constexpr std::string_view kStandardOutput = "-";

/// Finds the usual slips before the tuner spends a minute.
void require_place_for(const std::filesystem::path& file);

/// Also refuses the files that the command reads.
void require_writable(const std::filesystem::path& file, const Model& model,
                      const Arguments& arguments);

void require_apart_from(const std::filesystem::path& file,
                        const std::vector<std::filesystem::path>& inputs);

/// The same for all names of one file, which need not exist.
std::filesystem::path place_of(const std::filesystem::path& file);

/// Another form of a command's result, and where the user wants it: nowhere if `file` is empty.
struct Report {
  std::string file;
  std::string content;
};

/// A report for standard output takes the place of the text.
void deliver(const std::string& text, const std::vector<Report>& reports);

}  // namespace qfuse::cli
