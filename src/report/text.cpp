#include "report/text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/format.h"

namespace qfuse::report {
namespace {

struct Character {
  std::string_view bytes;
  char32_t code = 0;  ///< 0 for a byte that is not UTF-8.
};

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const Character invalid{text.substr(0, 1)};
  if (lead < 0x80) return {invalid.bytes, lead};
  const std::size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return invalid;
  char32_t code = lead & (0x7fU >> length);
  for (const char each : text.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(each);
    if (byte >> 6U != 2) return invalid;
    code = code << 6U | (byte & 0x3fU);
  }
  constexpr std::array<char32_t, 3> kLeast{0x80, 0x800, 0x10000};
  if (code < kLeast.at(length - 2) || code > 0x10ffff) return invalid;
  return {text.substr(0, length), code};
}

bool is_visible(char32_t code) {
  // Controls; separators and changes of direction; surrogates and the two that XML forbids.
  constexpr std::array<std::pair<char32_t, char32_t>, 6> kHidden{{{0, 0x1f},
                                                                  {0x7f, 0x9f},
                                                                  {0x2028, 0x202e},
                                                                  {0x2066, 0x2069},
                                                                  {0xd800, 0xdfff},
                                                                  {0xfffe, 0xffff}}};
  return std::ranges::none_of(
      kHidden, [&](const auto& range) { return range.first <= code && code <= range.second; });
}

std::size_t columns_of(const Character& character) {
  constexpr char32_t kFirstWide = 0x2e80;  // From the CJK blocks on, most take two columns.
  return character.code >= kFirstWide ? 2 : 1;
}

}  // namespace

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
  while (!text.empty()) {
    const Character character = first_character(text);
    if (is_visible(character.code))
      result += character.bytes;
    else
      for (const char byte : character.bytes)
        result += formatted("\\x{:02x}", static_cast<unsigned char>(byte));
    text.remove_prefix(character.bytes.size());
  }
  return result;
}

std::vector<std::string> wrap(std::string_view text, std::size_t width) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    std::size_t end = 0;
    for (std::size_t columns = 0; end < text.size();) {
      const Character next = first_character(text.substr(end));
      columns += columns_of(next);
      if (columns > width && end > 0) break;
      end += next.bytes.size();
    }
    const std::size_t space = end < text.size() ? text.rfind(' ', end) : std::string_view::npos;
    const bool at_space = space != std::string_view::npos && space > 0;
    lines.emplace_back(text.substr(0, at_space ? space : end));
    text.remove_prefix(at_space ? space + 1 : end);
  }
  return lines;
}

std::string shortened(std::string_view text, std::size_t width) {
  constexpr std::string_view kEllipsis = "...";
  std::size_t columns = 0;
  for (std::string_view rest = text; !rest.empty();
       rest.remove_prefix(first_character(rest).bytes.size()))
    columns += columns_of(first_character(rest));
  if (columns <= width) return std::string(text);
  while (!text.empty() && columns + kEllipsis.size() > width) {
    const Character dropped = first_character(text);
    columns -= columns_of(dropped);
    text.remove_prefix(dropped.bytes.size());
  }
  return formatted("{}{}", kEllipsis, text);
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
