#include "cuda/device/occupancy.h"

#include <algorithm>

#include "core/math.h"

namespace qfuse::cuda {

std::set<std::int64_t> even_parts(std::int64_t extent, std::initializer_list<std::int64_t> limits) {
  std::set<std::int64_t> sizes;
  for (const std::int64_t most : limits) sizes.insert(ceil_div(extent, ceil_div(extent, most)));
  return sizes;
}

std::int64_t resident_blocks(const Target& target, std::int64_t threads, std::int64_t registers,
                             std::int64_t shared_bytes, std::int64_t blocks) {
  // One more block than the launch needs lets the next kernel start beside it.
  std::int64_t resident =
      std::min({ceil_div(blocks, target.multiprocessors) + 1, 1024 / threads, std::int64_t{16}});
  while (resident > 0 && (shared_bytes > target.shared_bytes_per_block(resident) ||
                          registers > register_limit(threads * resident)))
    --resident;
  return resident;
}

}  // namespace qfuse::cuda
