#include "core/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/format.h"

namespace qfuse {

std::uint64_t checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::string fingerprint(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return formatted("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace qfuse
