#include "quantize/scheme.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "quantize/bounds.h"
#include "quantize/progress.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

std::map<ValueId, Encoding> encodings_for(const Graph& graph, const Request& request,
                                          const Ranges& ranges, const RangeHints& hints,
                                          const QuantizeOptions& options) {
  struct Extent {
    double range = 0;
    double lowest = 0;
  };
  std::vector<double> lowest = lower_bounds(graph);
  for (const auto& [value, hint] : hints) lowest[index_of(value)] = hint.lowest;
  for (const ValueId output : request.outputs) lowest[index_of(output)] = -HUGE_VAL;
  std::map<ValueId, Extent> groups;
  for (const ValueId value : request.values) {
    const auto own = ranges.find(graph.name(value));
    Extent& group = groups[request.placement.group_of(value)];
    group = {std::max(group.range, own == ranges.end() ? 0 : own->second),
             std::min(group.lowest, lowest[index_of(value)])};
  }
  std::map<ValueId, Encoding> encodings;
  for (const ValueId value : request.values)
    if (const Extent& group = groups.at(request.placement.group_of(value)); group.range > 0)
      encodings[value] = encoding_for(group.range, group.lowest, options);
  return encodings;
}

void keep_nodes_without_range(const Graph& graph, Request& request, const Scheme& scheme,
                              bool has_data, const QuantizeOptions& options) {
  const auto cause = [&](ValueId value) {
    return has_data ? formatted("'{}' is zero for all the calibration data", graph.name(value))
                    : formatted("{} has no range for '{}'", options.read_cache.string(),
                                graph.name(value));
  };
  if (scheme.encodings.empty() && !request.values.empty())
    fail("no layer can be quantized: {}, and so it is with every other tensor{}",
         cause(*request.values.begin()),
         has_data ? "" : "\n  help: is it the cache of another model?");
  for (const ValueId output : request.outputs)
    if (!scheme.encodings.contains(output))
      fail("an output cannot be quantized: {}", cause(output));
  for (const auto& [node, value] : request.sites)
    if (!scheme.encodings.contains(value) && request.in_float.insert(node).second)
      warn(options.run, formatted("{} stays in float: {}", graph.describe(node), cause(value)));
}

}  // namespace

Scheme make_scheme(const Graph& graph, Request& request, const Calibration& calibration,
                   const RangeHints& hints, const QuantizeOptions& options) {
  Scheme scheme{.encodings = encodings_for(graph, request, calibration.ranges, hints, options),
                .outputs = request.outputs};
  keep_nodes_without_range(graph, request, scheme, !calibration.means.empty(), options);
  scheme.sites = request.placement.sites(request.in_float);

  std::map<std::pair<ValueId, std::int64_t>, std::vector<WeightUser>> users;
  for (const NodeId layer : request.placement.layers())
    if (!request.in_float.contains(layer))
      users[{graph.input(layer, 1), filter_axis(graph, layer)}].push_back(
          {layer, scheme.encodings.at(graph.input(layer, 0))});
  for (const auto& [weights, sharing] : users) {
    const auto patches = calibration.patches.find(sharing.front().layer);
    const auto codes = std::make_shared<WeightCodes>(encode_weights(
        graph, sharing, patches == calibration.patches.end() ? nullptr : &patches->second));
    for (const WeightUser& user : sharing) {
      scheme.weights[user.layer] = codes;
      if (const auto means = calibration.means.find(user.layer); means != calibration.means.end())
        scheme.corrections[user.layer] =
            rounding_correction(graph, user.layer, *codes, means->second);
    }
  }
  return scheme;
}

}  // namespace qfuse::quantizer
