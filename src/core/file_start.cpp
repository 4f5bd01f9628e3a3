#include "core/file_start.h"

#include "core/format.h"

namespace qfuse {

std::string describe_start(std::string_view bytes) {
  if (bytes.empty()) return "an empty file";
  std::string start;
  for (const unsigned char byte : bytes.substr(0, 16))
    start += byte >= ' ' && byte <= '~' ? formatted("{:c}", byte) : formatted("\\x{:02x}", byte);
  return formatted("{} bytes that begin with \"{}\"", bytes.size(), start);
}

}  // namespace qfuse
