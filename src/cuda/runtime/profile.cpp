#include "cuda/runtime/profile.h"

#include <algorithm>

namespace qfuse::cuda {
namespace {

/// Runs with and without the last layer take turns, so that both meet the same clock. Each is made
/// twice, and the first only leaves the caches as a run of its own length does.
double time_added_by_last(std::size_t count, int samples, const PrefixTimer& time) {
  const std::size_t shorter = std::max<std::size_t>(count - 1, 1);
  std::vector<std::size_t> counts;
  for (int i = 0; i < samples; ++i) counts.insert(counts.end(), {shorter, shorter, count, count});
  const std::vector<double> times = time(counts);

  std::vector<double> added;
  for (std::size_t i = 0; i < times.size(); i += 4)
    added.push_back(times[i + 3] - (count > 1 ? times[i + 1] : 0));
  std::ranges::sort(added);
  return std::max(added[added.size() / 2], 0.0);
}

}  // namespace

std::vector<double> time_added_by_layers(std::size_t layers, int samples, const PrefixTimer& time) {
  std::vector<double> added;
  for (std::size_t count = 1; count <= layers; ++count)
    added.push_back(time_added_by_last(count, samples, time));
  return added;
}

}  // namespace qfuse::cuda
