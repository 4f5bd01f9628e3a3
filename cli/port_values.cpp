#include "port_values.h"

#include <filesystem>
#include <utility>

#include "arguments.h"
#include "qfuse/error.h"

namespace qfuse::cli {
namespace {

/// Whether no '=' in `word` ends a name: there is none, or they are part of a path that exists.
bool lacks_name(const std::string& word) {
  const std::size_t equals = word.rfind('=');
  std::error_code ignored;
  return equals == std::string::npos ||
         std::filesystem::exists(word.substr(0, word.find('/', equals)), ignored);
}

std::pair<std::string, std::string> split(const std::string& word,
                                          const std::vector<PortInfo>& ports,
                                          const std::string& role) {
  const PortInfo* longest = nullptr;
  for (const PortInfo& port : ports)
    if (word.starts_with(port.name + "=") &&
        (longest == nullptr || port.name.size() > longest->name.size()))
      longest = &port;
  if (longest != nullptr) return {longest->name, word.substr(longest->name.size() + 1)};
  if (ports.size() == 1 && lacks_name(word)) return {ports.front().name, word};

  std::string expected;
  for (const PortInfo& port : ports)
    expected += (expected.empty() ? "'" : " or '") + port.name + "' (" + describe(port) + ")";
  if (expected.empty()) throw Error("the model has no " + role + "s, but '" + word + "' is given");
  if (lacks_name(word))
    throw Error("'" + word + "' names no " + role + "; expected NAME= before it, with " + expected);
  throw Error("the model has no " + role + " '" + word.substr(0, word.rfind('=')) + "'; expected " +
              expected);
}

}  // namespace

std::map<std::string, std::string> port_values(const std::vector<std::string>& words,
                                               const std::vector<PortInfo>& ports,
                                               const std::string& role) {
  std::map<std::string, std::string> values;
  for (const std::string& word : words) {
    const auto [name, value] = split(word, ports, role);
    if (value.empty()) throw UsageError("'" + word + "' has no value for " + role + " " + name);
    if (!values.emplace(name, value).second)
      throw UsageError(role + " '" + name + "' is given twice");
  }
  return values;
}

std::string describe(const PortInfo& port) {
  return std::string(to_string(port.type)) + " " + port.shape;
}

}  // namespace qfuse::cli
