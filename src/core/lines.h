#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace qfuse {

struct Line {
  int number = 0;  ///< From 1.
  std::string text;
};

/// The lines of a UTF-8 file that are not blank, without the spaces around them. Any system's line
/// ends serve, and a byte order mark is dropped.
std::vector<Line> lines_of(std::string_view file);

/// Without the spaces and tabs around it.
std::string_view trimmed(std::string_view text);

}  // namespace qfuse
