#include "engine/recent_sizes.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "engine/array_shapes.h"
#include "engine/inputs.h"

namespace qfuse::engine {

RecentSizes::RecentSizes(int capacity) : capacity_(capacity) {
  if (capacity < 0) fail("an engine cannot keep {} sizes; expected 0 or more", capacity);
}

std::shared_ptr<const Built> RecentSizes::find(const graph::InputShapes& arrays) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return fitting_batch(entry.built->plan(), arrays).has_value();
  });
  if (found == entries_.end()) return nullptr;
  std::rotate(entries_.begin(), found, found + 1);
  return entries_.front().built;
}

void RecentSizes::add(const std::shared_ptr<const Built>& built) {
  const graph::InputShapes arrays = array_shapes(built->settings, built->settings.shapes);
  const auto is_same_size = [&](const Entry& entry) {
    return fitting_batch(entry.built->plan(), arrays).has_value();
  };
  const auto is_flexible = [](const Built& one) { return one.kernels == Built::Kernels::flexible; };

  std::vector<Entry> before;  // Those that leave are unloaded after the lock has ended.
  const std::scoped_lock lock(mutex_);
  const auto rival = std::ranges::find_if(entries_, is_same_size);
  if (capacity_ == 0 || (rival != entries_.end() && rival->built->kernels >= built->kernels))
    return;
  before = std::exchange(entries_, {{built}});
  int alike = 1;
  for (const Entry& entry : before)
    if (!is_same_size(entry) &&
        (is_flexible(*entry.built) != is_flexible(*built) || ++alike <= capacity_))
      entries_.push_back(entry);
}

std::int64_t RecentSizes::count_run(const Built& built) {
  const std::scoped_lock lock(mutex_);
  for (Entry& entry : entries_)
    if (entry.built.get() == &built) return ++entry.runs;
  return 0;
}

std::vector<std::shared_ptr<const Built>> RecentSizes::all() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<const Built>> kept;
  for (const Entry& entry : entries_) kept.push_back(entry.built);
  return kept;
}

}  // namespace qfuse::engine
