#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace qfuse::quantizer {

/// Which channel and which filter each weight of a layer joins.
struct WeightLayout {
  WeightLayout(const graph::Graph& graph, graph::NodeId layer);

  std::int64_t filters = 1;
  std::int64_t channels = 1;  ///< Of all groups.
  std::int64_t groups = 1;
  std::int64_t taps = 1;
  bool filters_first = true;  ///< Otherwise axis 0 has the channels.

  // These count from the end, where the last axis is -1.
  std::int64_t input_axis = -1;  ///< That of the channels in the layer's input.
  std::int64_t output_axis = -1;

  /// How many products a result sums.
  std::int64_t terms() const { return channels / groups * taps; }

  /// Calls `use` with a filter, a channel, and the index of the first of their `taps` weights.
  template <class Use>
  void for_each_pair(Use use) const {
    const std::int64_t outer = filters_first ? filters : channels;
    const std::int64_t inner = (filters_first ? channels : filters) / groups;
    for (std::int64_t i = 0; i < outer; ++i) {
      const std::int64_t first = i / (outer / groups) * inner;
      for (std::int64_t j = 0; j < inner; ++j)
        use(filters_first ? i : first + j, filters_first ? first + j : i, (i * inner + j) * taps);
    }
  }
};

}  // namespace qfuse::quantizer
