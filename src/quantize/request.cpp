#include "quantize/request.h"

#include <algorithm>

#include "core/error.h"
#include "core/wildcard.h"
#include "quantize/roles.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

std::set<ValueId> outputs_named(const Graph& graph, const std::vector<std::string>& names) {
  std::set<ValueId> outputs;
  for (const std::string& name : names) {
    const std::optional<ValueId> value = graph.find_value(name);
    if (!value || !graph.is_output(*value) || !graph.producer(*value) ||
        !is_activation(graph, *value))
      fail("the model computes no float output '{}', so that cannot be quantized", name);
    outputs.insert(*value);
  }
  return outputs;
}

/// A layer after a Softmax takes an expected value, as where a detector turns a distribution into a
/// box's side. It is tiny, and small probabilities would round to zero.
bool reads_probabilities(const Graph& graph, NodeId layer) {
  std::optional<NodeId> source = graph.producer(graph.input(layer, 0));
  while (source && rearranges(graph.node(*source).op))
    source = graph.producer(graph.input(*source, 0));
  return source && is<Softmax>(graph.node(*source).op);
}

}  // namespace

void check_options(const QuantizeOptions& options, const CalibrationData& data) {
  if (!data.next && options.read_cache.empty() && !options.placeholder_ranges)
    fail("there is nothing to take ranges from; expected calibration data or a calibration cache");
  if (!(options.percentile > 0 && options.percentile <= 100))
    fail("the percentile is {}; expected more than 0 and at most 100", options.percentile);
  if (options.keep_worst < 0)
    fail("the number of layers to keep is {}; expected 0 or more", options.keep_worst);
  if (options.keep_worst > 0 && !data.next)
    fail("finding the worst layers needs calibration data, but there is none");
  if (!(options.max_error.value_or(0) >= 0))
    fail("the budget for the error is {}; expected 0 or more", *options.max_error);
  if (!(options.max_loss.value_or(0) >= 0))
    fail("the permitted loss is {}; expected 0 or more", *options.max_loss);
  if ((options.max_error || options.max_loss) && !data.next)
    fail("holding the model to a budget needs calibration data, but there is none");
  if (options.metric && !options.max_loss) fail("a metric is given, but no permitted loss");
  if (options.max_loss && !options.metric && !data.labels)
    fail("a permitted loss is given, but neither labels nor a metric");
}

Request::Request(const Graph& graph, const QuantizeOptions& options)
    : outputs(outputs_named(graph, options.quantized_outputs)),
      placement(graph, outputs),
      values(outputs) {
  if (placement.layers().empty())
    fail("{}; expected a convolution or matrix product with float weights",
         graph.find_all<Dequantize>().empty() ? "the model has nothing to quantize"
                                              : "the model is quantized already");
  for (const NodeId layer : placement.layers())
    if (reads_probabilities(graph, layer)) in_float.insert(layer);

  std::set<NodeId> readers;
  for (const auto& [node, value] : placement.sites()) readers.insert(node);
  const std::vector<NodeId> nodes = graph.nodes();
  for (const std::string& pattern : options.keep_float) {
    std::vector<NodeId> named = nodes;
    std::erase_if(named,
                  [&](NodeId node) { return !matches_wildcard(pattern, graph.node(node).name); });
    if (named.empty())
      fail(
          "no node is named '{}', so it cannot be kept in float\n"
          "  help: the first layer is '{}'; a * in a name stands for any text",
          pattern, graph.node(placement.layers().front()).name);
    if (std::ranges::none_of(named, [&](NodeId node) { return readers.contains(node); }))
      idle_names.push_back(pattern);
    in_float.insert(named.begin(), named.end());
  }
  sites = placement.sites(in_float);
  for (const auto& [node, value] : sites) values.insert(value);
}

}  // namespace qfuse::quantizer
