#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "graph/graph.h"
#include "quantize/statistics.h"

// Equalization multiplies each channel of a tensor by a gain, and divides the weights that read it
// by the same. The model computes what it did, but one scale now suits all channels.

namespace qfuse::quantizer {

/// What a node does with the gains of its inputs.
enum class GainRole : std::uint8_t {
  stops,    ///< It needs its inputs without them. Its result can be multiplied afterwards.
  carries,  ///< Its result has the same channels, with their gains: a Relu, a sum, a Concat.
  scales,   ///< Its result is proportional to them, but may have other gains: a pool, a gate.
  absorbs,  ///< Its weights take them out, and put those of its result in.
};

/// Follows each channel through the graph. A region is the values that share some channels.
class ChannelMap {
 public:
  /// The graph has shapes, and must outlive it. The regions of `fixed` can have no gains.
  ChannelMap(const graph::Graph& graph, const std::set<graph::ValueId>& fixed);

  GainRole role(graph::NodeId node) const { return roles_[index_of(node)]; }
  ChannelAxis axis(graph::ValueId value) const { return values_[index_of(value)].axis; }

  /// A number for each of its channels. Those with the same number must have the same gain.
  const std::vector<std::size_t>& channels(graph::ValueId value) const {
    return values_[index_of(value)].channels;
  }
  std::size_t channel_limit() const { return channel_sets_.parents.size(); }

  /// The same number for all values of a region.
  std::size_t region(graph::ValueId value) const { return regions_.find(index_of(value)); }
  bool can_have_gains(graph::ValueId value) const {
    return axis(value) && !fixed_regions_.contains(region(value));
  }

 private:
  struct DisjointSets {
    mutable std::vector<std::size_t> parents;

    std::size_t find(std::size_t item) const;
    void join(std::size_t a, std::size_t b) { parents[find(b)] = find(a); }
  };
  struct Tracked {
    ChannelAxis axis;
    std::vector<std::size_t> channels;
  };

  GainRole follow(graph::NodeId node);
  bool carry(graph::NodeId node, const std::vector<graph::ValueId>& inputs);
  ChannelAxis axis_after(graph::NodeId node, graph::ValueId input) const;
  void start_channels(graph::ValueId value, ChannelAxis axis);

  const graph::Graph& graph_;
  std::vector<Tracked> values_;
  std::vector<GainRole> roles_;
  DisjointSets channel_sets_;
  DisjointSets regions_;
  std::set<graph::ValueId> fixed_;
  std::set<std::size_t> fixed_regions_;
};

}  // namespace qfuse::quantizer
