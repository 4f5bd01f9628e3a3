#include "report/text.h"

#include <algorithm>

#include "core/format.h"

namespace qfuse::report {

std::string table(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const Row& row : rows)
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());

  std::string text;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i)
      text += formatted("{:{}}  ", printable(row[i]), widths[i]);
    text += printable(row.back()) + '\n';
  }
  return text;
}

std::string printable(std::string_view text) {
  std::string result;
  for (const char character : text) {
    const auto byte = static_cast<unsigned char>(character);
    if (byte < 0x20 || byte == 0x7f)
      result += formatted("\\x{:02x}", byte);
    else
      result += character;
  }
  return result;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != &parts.front()) text += separator;
    text += part;
  }
  return text;
}

std::string describe_bytes(std::int64_t bytes) {
  if (bytes < 1024) return formatted("{} B", bytes);
  const double kibibytes = static_cast<double>(bytes) / 1024;
  return kibibytes < 1024 ? formatted("{:.1f} KiB", kibibytes)
                          : formatted("{:.1f} MiB", kibibytes / 1024);
}

std::string count_of(std::size_t count, std::string_view noun) {
  return formatted("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace qfuse::report
