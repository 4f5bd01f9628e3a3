#include "quantize/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace qfuse::quantizer {

using namespace graph;

Sensitivity::Sensitivity(const std::vector<NodeId>& layers, Measure measure)
    : measure_(std::move(measure)) {
  const auto size = static_cast<std::size_t>(std::ceil(std::sqrt(layers.size() / 2.0)));
  for (std::size_t start = 0; start < layers.size(); start += size) {
    const auto group = std::span(layers).subspan(start, std::min(size, layers.size() - start));
    for (const NodeId layer : group) layers_.push_back({layer, unexplained_.size()});
    unexplained_.push_back(measure_({group.begin(), group.end()}));
  }
}

std::optional<NodeId> Sensitivity::take_best(const Cost& cost, double least) {
  std::vector<std::optional<double>> costs;
  for (const Layer& layer : layers_) costs.push_back(cost(layer.node));
  while (true) {
    std::optional<std::size_t> best;
    double best_worth = 0;
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      const double error = layers_[i].error.value_or(unexplained_[layers_[i].group]);
      if (!costs[i] || error < least || (best && error / *costs[i] <= best_worth)) continue;
      best = i;
      best_worth = error / *costs[i];
    }
    if (!best) return std::nullopt;
    Layer& layer = layers_[*best];
    if (layer.error) {
      const NodeId node = layer.node;
      layers_.erase(layers_.begin() + static_cast<std::ptrdiff_t>(*best));
      return node;
    }
    layer.error = measure_({layer.node});
    // Where errors saturate they do not add up, and one layer does not clear the others.
    double& rest = unexplained_[layer.group];
    if (rest < 1) rest = std::max(rest - *layer.error, 0.0);
  }
}

}  // namespace qfuse::quantizer
