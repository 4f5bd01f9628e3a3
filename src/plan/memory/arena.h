#pragma once

#include <cstdint>
#include <vector>

#include "plan/ir/plan.h"

namespace qfuse::plan {

constexpr std::int64_t kArenaAlignment = 256;

struct MemoryPlan {
  std::vector<std::int64_t> offsets;  ///< By BufferId; meaningful for arena buffers.
  std::int64_t arena_bytes = 0;
  std::int64_t peak_live_bytes = 0;  ///< The largest set of arena buffers alive at once.
};

/// Places the arena's buffers, for batches up to `batch`. Buffers that may be alive at the same
/// time never overlap, but for those of plan/memory/in_place.h.
MemoryPlan plan_memory(const Plan& plan, std::int64_t batch);

}  // namespace qfuse::plan
