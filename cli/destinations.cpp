#include "destinations.h"

#include <algorithm>

#include "arguments.h"
#include "console.h"
#include "qfuse/files.h"

namespace qfuse::cli {

void check_destinations(const std::vector<Destination>& destinations,
                        const std::vector<std::filesystem::path>& inputs) {
  for (auto one = destinations.begin(); one != destinations.end(); ++one) {
    if (one->file.empty()) continue;
    if (one->file != kStandardOutput) check_destination(one->file, inputs);
    std::error_code ignored;
    for (auto earlier = destinations.begin(); earlier != one; ++earlier)
      if (same_file(one->file, earlier->file) && !std::filesystem::is_other(one->file, ignored))
        throw UsageError("'" + one->file.string() + "' is given for both " + earlier->flag +
                         " and " + one->flag + "; expected a file for each");
  }
}

void deliver(const std::string& text, const std::vector<Report>& reports) {
  const auto printed = std::ranges::find(reports, kStandardOutput, &Report::file);
  print(printed == reports.end() ? text : printed->content);
  for (const auto& [name, content] : reports)
    if (!name.empty() && name != kStandardOutput) write_file(name, content);
}

}  // namespace qfuse::cli
