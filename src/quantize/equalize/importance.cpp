#include "quantize/equalize/importance.h"

#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "quantize/numbers.h"
#include "quantize/roles.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

using Importance = std::vector<double>;

void add_weights(const Graph& graph, NodeId layer, Importance& channels) {
  const WeightLayout layout(graph, layer);
  const std::vector<float> weights = to_floats(*graph.constant(graph.input(layer, 1)));
  layout.for_each_pair([&](std::int64_t, std::int64_t channel, std::int64_t start) {
    for (std::int64_t i = start; i < start + layout.taps; ++i)
      channels[channel] += square(weights[i]);
  });
}

/// The share of a channel's power that a gate lets through.
double share_passed(const StatisticsByValue& statistics, ValueId input, ValueId result,
                    std::size_t channel) {
  const auto power = [&](ValueId value) {
    const auto found = statistics.find(value);
    if (found == statistics.end() || !found->second.axis) return 0.0;
    return found->second.variance[channel] + square(found->second.mean[channel]);
  };
  return power(input) > 0 && power(result) > 0 ? power(result) / power(input) : 1;
}

}  // namespace

std::map<ValueId, Importance> channel_importance(const Graph& graph, const ChannelMap& map,
                                                 const StatisticsByValue& statistics) {
  std::vector<Importance> all(graph.value_limit());
  for (std::size_t i = 0; i < all.size(); ++i)
    all[i].resize(map.channels(static_cast<ValueId>(i)).size());
  std::vector<double> by_number(map.channel_limit());
  std::vector<NodeId> backwards = graph.nodes();
  std::ranges::reverse(backwards);
  for (const NodeId node : backwards) {
    const ValueId result = graph.output(node);
    const Importance& after = all[index_of(result)];
    for (const ValueId input : graph.node(node).inputs) {
      Importance& own = all[index_of(input)];
      if (own.empty()) continue;
      if (map.role(node) == GainRole::absorbs) {
        if (map.axis(input) == WeightLayout(graph, node).input_axis) add_weights(graph, node, own);
      } else if (map.role(node) == GainRole::carries) {
        for (const std::size_t number : map.channels(input)) by_number[number] = 0;
        for (std::size_t i = 0; i < after.size(); ++i)
          by_number[map.channels(result)[i]] += after[i];
        for (std::size_t i = 0; i < own.size(); ++i) own[i] += by_number[map.channels(input)[i]];
      } else if (own.size() == after.size()) {
        // A pool averages errors out.
        const double share =
            std::min(1.0, static_cast<double>(element_count(graph.shape(result))) /
                              static_cast<double>(element_count(graph.shape(input))));
        const bool is_gate = is<Mul>(graph.node(node).op);
        for (std::size_t i = 0; i < own.size(); ++i)
          own[i] += after[i] * share * (is_gate ? share_passed(statistics, input, result, i) : 1);
      }
    }
  }

  constexpr double kLeastShare = 1e-6;  // of the mean, for a channel that nothing reads
  std::map<ValueId, Importance> found;
  for (const auto& [value, seen] : statistics) {
    Importance own = all[index_of(value)];
    const double typical = mean_of(own);
    if (!seen.axis || !(typical > 0) || std::isinf(typical))
      own.assign(seen.largest.size(), 1);
    else
      for (double& one : own) one += kLeastShare * typical;
    found[value] = std::move(own);
  }
  return found;
}

}  // namespace qfuse::quantizer
