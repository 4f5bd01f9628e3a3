#include "cuda/families/global_pool/partition.h"

#include <algorithm>
#include <bit>

#include "core/math.h"
#include "cuda/device/cost.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kWidestAccess = 16;
constexpr std::int64_t kQuadBytes = 16;

/// The kernels' launch bounds leave each of these threads 64 registers.
constexpr std::int64_t kResidentThreads = 1024;
constexpr std::int64_t kBytesInFlight = 128;
constexpr std::int64_t kLongestBatch = 12;

/// What one multiprocessor gets out of L2.
constexpr double kBytesPerCycle = 40;
constexpr double kExposedShare = 0.3;

/// The least size of parts that cover `count` in as few as parts of `most` do.
std::int64_t evened(std::int64_t count, std::int64_t most) {
  return ceil_div(count, ceil_div(count, most));
}

}  // namespace

std::int64_t Partition::slice() const {
  return round_up(ceil_div(channels, channel_parts), kWidestAccess);
}

std::int64_t Partition::team(std::int64_t quads, std::int64_t terms) const {
  // A round of shuffles costs as much as several terms.
  constexpr std::int64_t kFewestTerms = 3;
  const std::int64_t most = std::min(threads / quads, terms / kFewestTerms);
  return static_cast<std::int64_t>(
      std::bit_floor<std::uint64_t>(std::clamp<std::int64_t>(most, 1, 32)));
}

Columns Partition::columns(const std::vector<plan::View>& read,
                           const std::vector<plan::View>& written) const {
  std::int64_t widest = 1;
  std::int64_t bytes_read = 0;
  std::int64_t bytes_written = 0;
  for (const plan::View& view : read) {
    widest = std::max(widest, size_of(view.type));
    bytes_read += size_of(view.type);
  }
  for (const plan::View& view : written) {
    widest = std::max(widest, size_of(view.type));
    bytes_written += size_of(view.type);
  }

  // A run that the last channel cuts short is moved element by element.
  Columns found{.run = kWidestAccess / widest};
  while (found.run > 4 && channels % found.run != 0) found.run /= 2;

  const plan::Axes& extent = (read.empty() ? written : read).front().extent;
  const std::int64_t pixels = ceil_div(plan::volume(extent.spatial), pixel_parts);
  const std::int64_t runs = slice() / found.run;
  found.lanes = evened(pixels, std::max<std::int64_t>(threads / runs, 1));
  const std::int64_t steps = ceil_div(pixels, found.lanes);
  const std::int64_t fitting = kBytesInFlight / std::max<std::int64_t>(bytes_read * found.run, 1);
  found.batch = evened(steps, std::clamp<std::int64_t>(fitting, 1, kLongestBatch));
  found.round_trips = ceil_div(steps, found.batch) * ceil_div(runs, threads);
  found.bytes =
      static_cast<double>(pixels * std::min(slice(), channels) * (bytes_read + bytes_written));
  return found;
}

std::int64_t Partition::averages_bytes(const plan::View& input) const {
  const std::int64_t quads = slice() / 4;
  return quads * (columns({input}, {}).lanes | 1) * kQuadBytes + totals_bytes(quads, pixel_parts);
}

KernelSource Partition::source(const plan::Layer& layer, const plan::Pooling* pool) const {
  const Columns summed = columns({layer.input()}, {});
  return KernelSource(layer)
      .integer("kThreads", threads)
      .integer("kChannelParts", channel_parts)
      .integer("kPixelParts", pixel_parts)
      .integer("kSlice", slice())
      .flag("kPools", pool != nullptr)
      .integer("kPoolZeroPoint", pool ? pool->zero_point : 0)
      .integer("kPoolRun", summed.run)
      .integer("kPoolLanes", summed.lanes)
      .integer("kPoolBatch", summed.batch)
      .integer("kPoolTeam", team(slice() / 4, summed.lanes));
}

double Partition::microseconds(const plan::Layer& layer, const Target& target, double latency,
                               double bytes, std::int64_t shared_bytes) const {
  const std::int64_t queued =
      ceil_div(layer.input().extent.batch * blocks(), target.multiprocessors);
  std::int64_t resident = kResidentThreads / threads;
  while (resident > 1 && shared_bytes > target.shared_bytes_per_block(resident)) --resident;
  const double waiting = static_cast<double>(ceil_div(queued, resident)) * latency;
  const double moving = static_cast<double>(queued) * bytes / kBytesPerCycle;
  return cost::microseconds(layer, cost::overlapped(waiting, moving, kExposedShare));
}

std::string Partition::name() const {
  return formatted("threads={} slices={} bands={}", threads, channel_parts, pixel_parts);
}

std::int64_t totals_bytes(std::int64_t quads, std::int64_t blocks) {
  return ((blocks > 1 ? blocks * quads : 1) + 1) * kQuadBytes;
}

std::vector<std::int64_t> cluster_sizes(const Target& target) {
  if (target.sm < 90) return {1};
  if (target.is_partition) return {1, 2};
  return {1, 2, 4, 8};
}

Tactics most_promising(Tactics tactics, std::size_t count) {
  std::ranges::stable_sort(tactics, {}, &Tactic::estimate_us);
  tactics.resize(std::min(tactics.size(), count));
  return tactics;
}

}  // namespace qfuse::cuda
