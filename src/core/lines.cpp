#include "core/lines.h"

#include <algorithm>

namespace qfuse {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t";
  text = text.substr(0, text.find_last_not_of(kSpace) + 1);
  return text.substr(text.empty() ? 0 : text.find_first_not_of(kSpace));
}

std::vector<Line> lines_of(std::string_view file) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (file.starts_with(kByteOrderMark)) file.remove_prefix(kByteOrderMark.size());
  std::vector<Line> lines;
  for (int number = 1; !file.empty(); ++number) {
    const std::string_view line = file.substr(0, file.find_first_of("\r\n"));
    if (!trimmed(line).empty()) lines.push_back({number, std::string(trimmed(line))});
    file.remove_prefix(line.size());
    file.remove_prefix(std::min<std::size_t>(file.starts_with("\r\n") ? 2 : 1, file.size()));
  }
  return lines;
}

}  // namespace qfuse
