#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

// The files that commands write.

namespace qfuse::cli {

constexpr std::string_view kStandardOutput = "-";

struct Destination {
  std::string flag;            ///< For messages.
  std::filesystem::path file;  ///< Empty if the result is not wanted.
};

/// Finds the usual slips before the tuner spends a minute: a missing folder, a file that the
/// command reads, and one file for two results.
void check_destinations(const std::vector<Destination>& destinations,
                        const std::vector<std::filesystem::path>& inputs);

/// Another form of a command's result, and where the user wants it: nowhere if `file` is empty.
struct Report {
  std::string file;
  std::string content;
};

/// A report for standard output takes the place of the text.
void deliver(const std::string& text, const std::vector<Report>& reports);

}  // namespace qfuse::cli
