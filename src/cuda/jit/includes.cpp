#include "cuda/jit/includes.h"

#include <algorithm>
#include <vector>

#include "core/error.h"
#include "core/hash.h"

namespace qfuse::cuda {
namespace {

std::vector<std::string_view> included_by(std::string_view text) {
  constexpr std::string_view kDirective = "#include \"";
  std::vector<std::string_view> names;
  for (auto at = text.find(kDirective); at != std::string_view::npos; at = text.find(kDirective)) {
    text.remove_prefix(at + kDirective.size());
    names.push_back(text.substr(0, text.find('"')));
  }
  return names;
}

void reach(std::string_view name, std::span<const EmbeddedFile> files,
           std::map<std::string_view, std::string_view>& reached) {
  const auto file =
      std::ranges::find_if(files, [&](const auto& each) { return name == each.name; });
  ensure(file != files.end(), "a kernel includes only embedded files");
  if (!reached.emplace(name, file->text).second) return;
  for (const std::string_view included : included_by(file->text)) reach(included, files, reached);
}

}  // namespace

Includes::Includes(std::span<const EmbeddedFile> files) {
  for (const EmbeddedFile& file : files) {
    std::map<std::string_view, std::string_view> reached;
    reach(file.name, files, reached);
    std::string all;
    for (const auto& [name, text] : reached) all += text;
    fingerprints_[file.name] = fingerprint(all);
  }
}

const Includes& Includes::embedded() {
  static const Includes includes(embedded_files());
  return includes;
}

std::string Includes::of_source(std::string_view source) const {
  std::string all;
  for (const std::string_view name : included_by(source))
    if (const auto found = fingerprints_.find(name); found != fingerprints_.end())
      all += found->second;
  return all;
}

std::string Includes::of_family(std::string_view family) const {
  const std::string folder = formatted("families/{}/", family);
  std::string all;
  for (const auto& [name, own] : fingerprints_)
    if (name.starts_with(folder)) all += own;
  return all;
}

}  // namespace qfuse::cuda
