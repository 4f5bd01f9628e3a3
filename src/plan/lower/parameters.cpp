#include "plan/lower/parameters.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/elements.h"
#include "graph/interpreter.h"
#include "plan/lower/frame.h"

namespace qfuse::plan {
namespace {

template <class Number>
bool is_uniform(const std::vector<Number>& values) {
  return std::ranges::adjacent_find(values, std::not_equal_to{}) == values.end();
}

}  // namespace

Tensor constant_value(const graph::Graph& graph, graph::ValueId value) {
  if (const Tensor* tensor = graph.constant(value)) return *tensor;
  const std::string& name = graph.name(value);
  return graph::interpret_from(graph, {}, {name}).at(name);
}

Channelwise constant_numbers(const graph::Graph& graph, graph::ValueId value) {
  return read_elements(constant_value(graph, value));
}

std::optional<Channelwise> as_channelwise(const graph::Graph& graph, graph::ValueId constant,
                                          const Shape& shape, const Axes& frame) {
  const std::optional<Axes> strides = broadcast_strides(graph.shape(constant), shape, frame);
  if (!strides || strides->batch != 0 || strides->spatial != Spatial{0, 0, 0}) return std::nullopt;
  return constant_numbers(graph, constant);
}

graph::Quantization simplest_quantization(const graph::Graph& graph, graph::NodeId node) {
  graph::Quantization parameters = graph::quantization_of(graph, node);
  if (is_uniform(parameters.scales) && is_uniform(parameters.zero_points)) {
    parameters.axis.reset();
    parameters.scales.resize(1);
    parameters.zero_points.resize(1);
  }
  return parameters;
}

Stored stored_form(const graph::Graph& graph, graph::ValueId value) {
  const std::optional<graph::NodeId> node = graph.producer<graph::Dequantize>(value);
  if (!node || !graph.is_run_time(value)) return {value};
  graph::Quantization parameters = simplest_quantization(graph, *node);
  if (!parameters.per_tensor()) return {value};
  return {graph.input(*node, 0), std::move(parameters)};
}

Decoding decoding_of(const Stored& stored) {
  if (!stored.quantization) return {};
  return {stored.quantization->scales.front(), stored.quantization->zero_points.front()};
}

ScaleAndBias batch_norm_of(const graph::Graph& graph, graph::NodeId node) {
  const auto numbers = [&](std::size_t input) {
    return constant_numbers(graph, graph.input(node, input));
  };
  ScaleAndBias folded{numbers(1), numbers(2)};
  const Channelwise mean = numbers(3);
  const Channelwise variance = numbers(4);
  for (std::size_t c = 0; c < mean.size(); ++c) {
    folded.scale[c] /= std::sqrt(variance[c] + graph.op<graph::BatchNorm>(node).epsilon);
    folded.bias[c] -= mean[c] * folded.scale[c];
  }
  return folded;
}

}  // namespace qfuse::plan
