#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace qfuse {

/// XXH3, 64 bits.
std::uint64_t checksum(std::string_view bytes);

/// XXH3, 128 bits as 32 hexadecimal digits: a name for content.
std::string fingerprint(std::string_view bytes);

inline std::string fingerprint(std::span<const std::byte> bytes) {
  return fingerprint(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
}

}  // namespace qfuse
