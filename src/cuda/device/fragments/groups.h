#pragma once

#include <algorithm>
#include <cstdint>

#include "plan/ir/layer.h"

// A tile of filters reads the channels of all its groups, and has zero weights for the pairs of a
// filter and a channel that belong to different groups.

namespace qfuse::cuda {

inline std::int64_t group_bytes(const plan::Convolution& conv) {
  return conv.channels_per_group() * size_of(conv.operand_type);
}

/// Where in a pixel the channels of a filter's group start.
inline std::int64_t group_start(const plan::Convolution& conv, std::int64_t filter) {
  return filter / (conv.filters() / conv.groups) * group_bytes(conv);
}

/// Where a tile starts to read: first_channel_of_tile() in fragments.cuh, in bytes.
inline std::int64_t load_start(const plan::Convolution& conv, std::int64_t first_filter,
                               std::int64_t alignment) {
  return group_start(conv, first_filter) / alignment * alignment;
}

/// The most bytes of a pixel that a tile of filters reads.
inline std::int64_t bytes_read(const plan::Convolution& conv, std::int64_t tile_filters,
                               std::int64_t alignment) {
  std::int64_t most = 0;
  for (std::int64_t first = 0; first < conv.filters(); first += tile_filters) {
    const std::int64_t last = std::min(first + tile_filters, conv.filters()) - 1;
    const std::int64_t end = group_start(conv, last) + group_bytes(conv);
    most = std::max(most, end - load_start(conv, first, alignment));
  }
  return most;
}

}  // namespace qfuse::cuda
