#include "destinations.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "console.h"
#include "port_values.h"
#include "qfuse/error.h"

namespace qfuse::cli {

namespace fs = std::filesystem;

void require_place_for(const fs::path& file) {
  std::error_code ignored;
  const std::string cannot = "cannot write '" + file.string() + "': ";
  if (fs::is_directory(file, ignored)) throw Error(cannot + "it is a folder; expected a file");
  if (file.has_parent_path() && !fs::is_directory(file.parent_path(), ignored))
    throw Error(cannot + "there is no folder '" + file.parent_path().string() + "'");
}

void require_writable(const fs::path& file, const Model& model, const Arguments& arguments) {
  require_place_for(file);
  const auto protect = [&](const fs::path& source, const std::string& role) {
    std::error_code ignored;
    if (fs::equivalent(file, source, ignored))
      throw Error("cannot write '" + file.string() + "': it " + role + "; expected another file");
  };
  protect(arguments.model, "is the model");
  for (const fs::path& data : model.data_files()) protect(data, "holds the model's weights");
  for (const auto& [name, input] : port_values(arguments.inputs, model.inputs(), "input"))
    protect(input, "is an input");
}

void require_apart_from(const fs::path& file, const std::vector<fs::path>& inputs) {
  std::error_code ignored;
  for (const fs::path& input : inputs)
    if (fs::equivalent(file, input, ignored))
      throw Error("cannot write '" + file.string() + "': it is an input; expected another file");
}

void deliver(const std::string& text, const std::vector<Report>& reports) {
  const auto printed = std::ranges::find(reports, kStandardOutput, &Report::file);
  print(printed == reports.end() ? text : printed->content);
  for (const auto& [name, content] : reports) {
    if (name.empty() || name == kStandardOutput) continue;
    std::ofstream file(name, std::ios::binary);
    if (!(file << content).flush())
      throw Error("cannot write '" + name + "': " + std::strerror(errno));
  }
}

fs::path place_of(const fs::path& file) { return fs::weakly_canonical(fs::absolute(file)); }

}  // namespace qfuse::cli
