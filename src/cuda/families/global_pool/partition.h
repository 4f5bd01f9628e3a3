#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "cuda/jit/source.h"
#include "cuda/tactic.h"

// The host side of partition.cuh, teams.cuh and averages.cuh.

namespace qfuse::cuda {

/// How the threads of a block walk over its part of some tensors.
struct Columns {
  std::int64_t run = 4;    ///< A thread's channels.
  std::int64_t lanes = 1;  ///< Threads with the same channels.
  std::int64_t batch = 1;  ///< Pixels that a thread loads at once.

  std::int64_t round_trips = 1;  ///< To memory, one after another.
  double bytes = 0;              ///< That the block moves.
};

/// How a sample is shared out among blocks.
struct Partition {
  std::int64_t channels = 1;
  std::int64_t threads = 32;
  std::int64_t channel_parts = 1;
  std::int64_t pixel_parts = 1;

  std::int64_t blocks() const { return channel_parts * pixel_parts; }

  /// The channels of each block.
  std::int64_t slice() const;

  /// The threads that share each of `quads` sums of `terms` terms.
  std::int64_t team(std::int64_t quads, std::int64_t terms) const;

  /// The views have the same extents.
  Columns columns(const std::vector<plan::View>& read,
                  const std::vector<plan::View>& written) const;

  /// At least the size of struct Averages.
  std::int64_t averages_bytes(const plan::View& input) const;

  /// Defines the constants of the three files. `pool` is null if the kernel uses no Averages.
  KernelSource source(const plan::Layer& layer, const plan::Pooling* pool) const;

  /// The cost model's time for blocks that each take `latency` cycles alone, move `bytes`, and
  /// hold `shared_bytes`.
  double microseconds(const plan::Layer& layer, const Target& target, double latency, double bytes,
                      std::int64_t shared_bytes) const;

  std::string name() const;
};

constexpr double kRoundTripCycles = 800;
constexpr double kExchangeCycles = 500;

/// At least the size of struct Totals.
std::int64_t totals_bytes(std::int64_t quads, std::int64_t blocks);

/// 1, and the sizes of cluster that are worth trying.
std::vector<std::int64_t> cluster_sizes(const Target& target);

/// The `count` tactics with the lowest estimates.
Tactics most_promising(Tactics tactics, std::size_t count);

}  // namespace qfuse::cuda
