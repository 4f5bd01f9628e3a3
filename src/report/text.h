#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace qfuse::report {

using Row = std::vector<std::string>;

/// Left-aligned columns, two spaces apart. The first row is the heading.
std::string table(const std::vector<Row>& rows);

/// `text` with its control characters, and bytes that are not UTF-8, spelled out as \xNN. A name
/// then cannot steer a terminal, and is valid in XML.
std::string printable(std::string_view text);

/// Lines of at most `width` columns, broken at spaces where there are any.
std::vector<std::string> wrap(std::string_view text, std::size_t width);

/// `text`, which is printable, or if it is wider than `width` columns its end after an ellipsis.
std::string shortened(std::string_view text, std::size_t width);

std::string join(const std::vector<std::string>& parts, std::string_view separator);

/// "312 B", "1.5 KiB", "24.5 MiB".
std::string describe_bytes(std::int64_t bytes);

/// "1 layer", "2 layers".
std::string count_of(std::size_t count, std::string_view noun);

}  // namespace qfuse::report
