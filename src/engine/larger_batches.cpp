#include "engine/larger_batches.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace qfuse::engine {

std::int64_t batch_to_build_for(const Built& built, std::int64_t batch) {
  constexpr std::int64_t kStep = 4;
  // What a layer writes, on average.
  constexpr std::int64_t kFewBytes = 1 << 20;   // With less, it leaves most of the GPU idle.
  constexpr std::int64_t kManyBytes = 4 << 20;  // With more, its tactic suits any larger batch.
  const plan::Plan& plan = built.plan();
  if (batch < kStep * plan.batch || !plan.batch_is_dynamic || !built.backend->has_resizers() ||
      built.kernels != Built::Kernels::tuned)
    return plan.batch;
  std::int64_t bytes = 0;
  for (const plan::Buffer& buffer : plan.buffers)
    if (buffer.role == plan::Buffer::Role::arena || buffer.role == plan::Buffer::Role::output)
      bytes += buffer.bytes;
  bytes /= std::max<std::int64_t>(std::ssize(plan.layers), 1);
  if (bytes == 0 || bytes >= kFewBytes) return plan.batch;

  // Each size serves from half to twice itself.
  std::int64_t growth = 2 * kStep;
  while (2 * batch >= kStep * growth * plan.batch && growth * bytes < kManyBytes) growth *= kStep;
  return growth * plan.batch;
}

std::int64_t LargerBatches::count_run(std::int64_t batch) {
  const std::scoped_lock lock(mutex_);
  return ++runs_[batch];
}

void LargerBatches::add(std::int64_t batch, std::shared_ptr<const Built> built) {
  const std::scoped_lock lock(mutex_);
  builds_.emplace(batch, std::move(built));
}

std::shared_ptr<const Built> LargerBatches::find(std::int64_t batch) {
  const std::scoped_lock lock(mutex_);
  const auto larger = builds_.upper_bound(batch);
  return larger == builds_.begin() ? nullptr : std::prev(larger)->second;
}

bool LargerBatches::contains(const Built& built) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(builds_,
                             [&](const auto& entry) { return entry.second.get() == &built; });
}

}  // namespace qfuse::engine
