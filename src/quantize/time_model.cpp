#include "quantize/time_model.h"

#include <algorithm>

#include "quantize/roles.h"
#include "quantize/weights/layout.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

// What qfuse's kernels sustain on an H100.
constexpr double kBytesPerMicrosecond = 2.5e6;
constexpr double kCodeProductsPerMicrosecond = 500e6;
constexpr double kHalfProductsPerMicrosecond = 250e6;
constexpr double kLaunchMicroseconds = 1.5;
/// A layer in another precision than its neighbours' is less often fused with them.
constexpr double kLostFusionMicroseconds = 1;
constexpr double kElementsOfFullBatch = 32 * 3 * 224 * 224;

/// A MaxPool also does if all its readers do, since their Q then moves before it.
bool reads_codes(const Graph& graph, const std::set<Site>& sites, NodeId node, ValueId input) {
  if (sites.contains({node, input})) return true;
  const ValueId result = graph.output(node);
  return is<MaxPool>(graph.node(node).op) && std::ranges::all_of(graph.uses(result), [&](Use use) {
           return sites.contains({use.node, result});
         });
}

}  // namespace

double estimate_time(const Graph& graph, std::int64_t batch, const Placement& placement,
                     const std::set<NodeId>& in_float) {
  const std::set<Site> sites = placement.sites(in_float);
  const auto elements = [&](ValueId value) {
    return static_cast<double>(element_count(graph.shape(value)));
  };
  double inputs = 0;
  for (const Port& input : graph.inputs()) inputs += elements(input.value);
  const double repeats = std::max(kElementsOfFullBatch / inputs, 1.0 / static_cast<double>(batch));

  double time = 0;
  std::set<std::pair<ValueId, bool>> stored;
  for (const NodeId node : graph.nodes()) {
    const Op& op = graph.node(node).op;
    const bool is_launch = has_weights(op) || is_pool(graph, node) ||
                           is<MaxPool, MatrixProduct, Softmax, Normalize>(op);
    std::vector<ValueId> read = graph.node(node).inputs;
    std::erase_if(read, [&](ValueId input) {
      return !is_activation(graph, input) || placement.joins_layer_of(node, input);
    });
    if (read.empty() || (!is_launch && !is_elementwise(op))) continue;
    for (const ValueId input : read) {
      const bool as_codes = reads_codes(graph, sites, node, input);
      const double passes = stored.emplace(input, as_codes).second ? 2 : 1;
      time += repeats * elements(input) * (as_codes ? 1 : 2) * passes / kBytesPerMicrosecond;
    }
    if (is_launch) time += kLaunchMicroseconds;
    if (!is_layer(graph, node)) continue;

    const bool on_codes = sites.contains({node, graph.input(node, 0)});
    const double weights = elements(graph.input(node, 1));
    const WeightLayout layout(graph, node);
    const double pixels = is<ConvTranspose>(op)
                              ? elements(read.front()) / static_cast<double>(layout.channels)
                              : elements(graph.output(node)) / static_cast<double>(layout.filters);
    time += repeats * pixels * weights /
                (on_codes ? kCodeProductsPerMicrosecond : kHalfProductsPerMicrosecond) +
            weights * (on_codes ? 1 : 2) / kBytesPerMicrosecond +
            (on_codes ? 0 : kLostFusionMicroseconds);
  }
  return time;
}

}  // namespace qfuse::quantizer
