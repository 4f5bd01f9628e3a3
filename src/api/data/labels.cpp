#include "api/data/labels.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "api/data/listing.h"
#include "core/error.h"
#include "core/files.h"
#include "core/lines.h"
#include "graph/infer.h"
#include "qfuse/layout.h"

namespace qfuse {

namespace fs = std::filesystem;

namespace {

std::optional<std::int64_t> class_of(double number) {
  if (!(number >= 0 && number < 0x1p31) || number != std::floor(number)) return std::nullopt;
  return static_cast<std::int64_t>(number);
}

/// NumPy's savetxt writes 3 as 3.000e+00.
std::optional<std::int64_t> class_in(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size() ? class_of(number) : std::nullopt;
}

NpyFile label_array(const fs::path& file) {
  if (suffix_of(file) == ".npy") return NpyFile(file);
  const auto arrays = NpzReader().arrays_in(file);
  for (const char* wanted : {"labels", "label", "y", "Y", "targets", "target"})
    for (const auto& [name, array] : arrays)
      if (name == wanted) return array;
  if (arrays.size() != 1) fail("'{}' holds no array named 'labels' or 'y'", file.string());
  return arrays.front().second;
}

std::vector<std::int64_t> labels_in_array(const fs::path& file, std::int64_t samples) {
  const Tensor array = label_array(file).read();
  const std::vector<double> numbers = to_doubles(array);
  const bool is_one_hot =
      array.shape().size() == 2 && array.size() != samples && array.shape()[1] > 1;
  const std::int64_t width = is_one_hot ? array.shape()[1] : 1;
  std::vector<std::int64_t> labels;
  for (auto row = numbers.begin(); row != numbers.end(); row += width) {
    const auto best = std::max_element(row, row + width);
    const std::optional<std::int64_t> label = is_one_hot ? best - row : class_of(*row);
    if (!label) fail("'{}' holds {}; expected classes, which count from 0", file.string(), *row);
    labels.push_back(*label);
  }
  return labels;
}

std::string_view unquoted(std::string_view field) {
  constexpr std::string_view kAround = " \t,;\"";
  field = field.substr(0, field.find_last_not_of(kAround) + 1);
  return field.substr(field.empty() ? 0 : field.find_first_not_of(kAround));
}

std::vector<std::int64_t> labels_in_text(const fs::path& file, const fs::path& root,
                                         const InputFiles& files) {
  std::vector<std::int64_t> in_order;
  std::map<std::string, std::int64_t> by_name;
  bool is_first = true;
  for (const auto& [number, whole] : lines_of(read_file(file))) {
    const std::string_view line = unquoted(whole);
    if (line.empty()) continue;
    const std::size_t split = line.find_last_of(" \t,;") + 1;
    const std::optional<std::int64_t> label = class_in(unquoted(line.substr(split)));
    const bool is_heading = std::exchange(is_first, false) && !label;
    if (is_heading) continue;
    if (!label)
      fail("{}, line {}: found '{}'; expected the number of a class, perhaps after a file's name",
           file.string(), number, line.substr(0, 200));
    std::string name(unquoted(line.substr(0, split)));
    std::ranges::replace(name, '\\', '/');
    if (split > 0) by_name[fs::path(name).lexically_normal().string()] = *label;
    in_order.push_back(*label);
  }
  if (by_name.empty()) return in_order;
  if (std::ssize(files.sources()) != files.samples()) {
    const auto is_number = [](const auto& entry) { return class_in(entry.first).has_value(); };
    if (by_name.size() != in_order.size() || !std::ranges::all_of(by_name, is_number))
      fail(
          "'{}' has several columns; expected a class on each line, perhaps after the line's "
          "number",
          file.string());
    return in_order;
  }

  std::vector<std::int64_t> labels;
  for (const InputFiles::Source& source : files.sources()) {
    const fs::path& path = source.path;
    auto found = by_name.end();
    for (const fs::path& name :
         {path.lexically_relative(root), path.lexically_relative(file.parent_path()),
          path.lexically_normal(), path.filename(), path.stem()})
      if (found == by_name.end()) found = by_name.find(name.string());
    if (found == by_name.end()) fail("'{}' has no label for '{}'", file.string(), path.string());
    labels.push_back(found->second);
  }
  return labels;
}

}  // namespace

std::vector<std::int64_t> read_labels(const fs::path& file, const fs::path& root,
                                      const InputFiles& files) {
  const bool is_array = suffix_of(file) == ".npy" || suffix_of(file) == ".npz";
  std::vector<std::int64_t> labels =
      is_array ? labels_in_array(file, files.samples()) : labels_in_text(file, root, files);
  if (std::ssize(labels) != files.samples())
    fail("'{}' has {} labels; expected {}, one for each sample in '{}'", file.string(),
         labels.size(), files.samples(), root.string());
  return labels;
}

std::vector<std::int64_t> labels_from_folders(const fs::path& root, const InputFiles& files,
                                              const std::set<std::int64_t>& classes) {
  if (!fs::is_directory(root) || classes.empty()) return {};
  std::map<std::string, std::int64_t> numbers;
  for (const fs::path& entry : entries_of(root))
    if (fs::is_directory(entry)) numbers.emplace(entry.filename().string(), std::ssize(numbers));
  const auto is_class = [&](const auto& folder) {
    return class_in(folder.first).value_or(INT64_MAX) < *classes.rbegin();
  };
  if (std::ranges::all_of(numbers, is_class))
    for (auto& [name, number] : numbers) number = *class_in(name);
  else if (!classes.contains(std::ssize(numbers)))
    return {};

  std::vector<std::int64_t> labels;
  for (const InputFiles::Source& source : files.sources()) {
    const auto folder = numbers.find(source.path.lexically_relative(root).begin()->string());
    if (folder == numbers.end()) return {};
    labels.insert(labels.end(), (source.end - source.first_item) * source.samples_per_item,
                  folder->second);
  }
  return labels;
}

}  // namespace qfuse
