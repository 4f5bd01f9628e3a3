#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace qfuse {

/// XXH3, 64 bits.
std::uint64_t checksum(std::string_view bytes);

/// XXH3, 128 bits as 32 hexadecimal digits: a name for content.
std::string fingerprint(std::string_view bytes);

}  // namespace qfuse
