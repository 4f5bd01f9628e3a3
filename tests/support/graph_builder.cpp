#include "support/graph_builder.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "core/elements.h"
#include "core/format.h"

namespace qfuse::test {

using graph::ValueId;

namespace {

std::vector<graph::Dimension> fixed(const Shape& shape) {
  std::vector<graph::Dimension> dimensions;
  for (const std::int64_t extent : shape) dimensions.push_back({extent});
  return dimensions;
}

}  // namespace

GraphBuilder::GraphBuilder(Seed seed) : next_seed_(seed.value * 7919) {
  shaped_.set_input_shapes({});
}

ValueId GraphBuilder::input(const std::string& name, DType type, const Shape& shape) {
  return add_input(name, type, shape, fixed(shape));
}

ValueId GraphBuilder::batched_input(const std::string& name, DType type, const Shape& shape) {
  std::vector<graph::Dimension> declared = fixed(shape);
  declared.front() = {.symbol = "N"};
  return add_input(name, type, shape, declared);
}

ValueId GraphBuilder::constant(Tensor tensor) {
  const std::string name = formatted("constant{}", graph_.value_limit());
  shaped_.add_constant(name, tensor);
  return graph_.add_constant(name, std::move(tensor));
}

ValueId GraphBuilder::integers(const std::vector<std::int64_t>& values) {
  Tensor tensor(DType::i64, {std::ssize(values)});
  std::ranges::copy(values, tensor.values<std::int64_t>().begin());
  return constant(tensor);
}

ValueId GraphBuilder::random(DType type, const Shape& shape, float low, float high) {
  return constant(random_tensor(type, shape, Seed{next_seed_++}, low, high));
}

ValueId GraphBuilder::node(const std::string& name, graph::Op op, std::vector<ValueId> inputs) {
  shaped_.add_node(name, op, inputs, name);
  return graph_.add_node(name, std::move(op), std::move(inputs), name);
}

ValueId GraphBuilder::conv(const std::string& name, ValueId x, const ConvOptions& options) {
  const DType type = graph_.type(x);
  Shape extents{options.filters, shape(x).at(1) / options.groups};
  extents.insert(extents.end(), options.kernel.begin(), options.kernel.end());
  std::vector<ValueId> inputs{x, weights(name, type, extents, options.quantize_weights)};
  if (options.bias) inputs.push_back(random(type, {options.filters}, -0.5F, 0.5F));
  return node(name,
              graph::Conv{{options.kernel, options.strides, options.dilations, options.pads},
                          options.groups},
              inputs);
}

ValueId GraphBuilder::gemm(const std::string& name, ValueId x, const GemmOptions& options) {
  const DType type = graph_.type(x);
  const Shape extents{options.filters, shape(x).at(1)};
  std::vector<ValueId> inputs{x, weights(name, type, extents, options.quantize_weights)};
  if (options.bias) inputs.push_back(random(type, {options.filters}, -0.5F, 0.5F));
  return node(name, graph::Gemm{.transpose_b = true}, inputs);
}

ValueId GraphBuilder::batch_norm(const std::string& name, ValueId x) {
  const DType type = graph_.type(x);
  const Shape channels{shape(x).at(1)};
  std::vector<float> gamma =
      to_floats(random_tensor(type, channels, Seed{next_seed_++}, 0.5F, 1.5F));
  for (std::size_t i = 1; i < gamma.size(); i += 3) gamma[i] = -gamma[i];
  return node(name, graph::BatchNorm{},
              {x, constant(tensor_of(type, channels, gamma)), random(type, channels, -0.5F, 0.5F),
               random(type, channels, -0.5F, 0.5F), random(type, channels, 0.5F, 1.5F)});
}

ValueId GraphBuilder::relu(const std::string& name, ValueId x) {
  return node(name, graph::Relu{}, {x});
}

ValueId GraphBuilder::add(const std::string& name, ValueId a, ValueId b) {
  return node(name, graph::Add{}, {a, b});
}

ValueId GraphBuilder::max_pool(const std::string& name, ValueId x, graph::WindowAttributes window) {
  return node(name, graph::MaxPool{std::move(window)}, {x});
}

ValueId GraphBuilder::concat(const std::string& name, std::vector<ValueId> parts,
                             std::int64_t axis) {
  return node(name, graph::Concat{axis}, std::move(parts));
}

ValueId GraphBuilder::slice(const std::string& name, ValueId x, std::int64_t axis,
                            std::int64_t start, std::int64_t end, std::int64_t step) {
  return node(name, graph::Slice{},
              {x, integers({start}), integers({end}), integers({axis}), integers({step})});
}

ValueId GraphBuilder::pad(const std::string& name, ValueId x, const std::vector<std::int64_t>& pads,
                          graph::Pad::Mode mode, float value) {
  return node(name, graph::Pad{mode},
              {x, integers(pads), constant(tensor_of(graph_.type(x), {}, {value}))});
}

ValueId GraphBuilder::resize(const std::string& name, ValueId x, const std::vector<float>& scales,
                             graph::Resize op) {
  return node(
      name, std::move(op),
      {x, constant(Tensor()), constant(tensor_of(DType::f32, {std::ssize(scales)}, scales))});
}

ValueId GraphBuilder::quantize(const std::string& name, ValueId x, const CodeOptions& options) {
  return node(name, graph::Quantize{}, with_parameters(x, graph_.type(x), options));
}

ValueId GraphBuilder::dequantize(const std::string& name, ValueId codes,
                                 const CodeOptions& options) {
  return node(name, graph::Dequantize{}, with_parameters(codes, DType::f32, options));
}

ValueId GraphBuilder::qdq(const std::string& name, ValueId x, const CodeOptions& options) {
  const ValueId codes = quantize(name + "_q", x, options);
  return node(name + "_dq", graph::Dequantize{}, with_parameters(codes, graph_.type(x), options));
}

graph::Graph GraphBuilder::finish(const std::vector<ValueId>& outputs) const {
  graph::Graph result = finish_unbound(outputs);
  result.set_input_shapes(input_shapes_);
  return result;
}

graph::Graph GraphBuilder::finish_unbound(const std::vector<ValueId>& outputs) const {
  graph::Graph result = graph_;
  for (const ValueId output : outputs) result.add_output(output);
  return result;
}

ValueId GraphBuilder::add_input(const std::string& name, DType type, const Shape& shape,
                                const graph::DeclaredShape& declared) {
  input_shapes_.push_back(shape);
  shaped_.add_input(name, type, declared);
  shaped_.set_input_shapes(input_shapes_);
  return graph_.add_input(name, type, declared);
}

ValueId GraphBuilder::weights(const std::string& name, DType type, const Shape& shape,
                              bool quantized) {
  const float bound =
      std::sqrt(3 * static_cast<float>(shape[0]) / static_cast<float>(element_count(shape)));
  const ValueId floats = random(type, shape, -bound, bound);
  if (!quantized) return floats;
  const ValueId scales = random(type, {shape[0]}, bound / 127, bound / 90);
  const ValueId zeros = constant(Tensor(DType::i8, {shape[0]}));
  const ValueId codes = node(name + "_wq", graph::Quantize{.axis = 0}, {floats, scales, zeros});
  return node(name + "_wdq", graph::Dequantize{.axis = 0}, {codes, scales, zeros});
}

std::vector<ValueId> GraphBuilder::with_parameters(ValueId x, DType scale_type,
                                                   const CodeOptions& options) {
  return {x, constant(tensor_of(scale_type, {}, {options.scale})),
          constant(tensor_of(options.type, {}, {static_cast<float>(options.zero_point)}))};
}

Tensor random_tensor(DType type, const Shape& shape, Seed seed, float low, float high) {
  const bool is_integer = is_integer_code(type) || type == DType::i32 || type == DType::i64;
  std::mt19937 generator(seed.value);
  std::uniform_real_distribution<float> uniform(low, high);
  std::vector<float> values(element_count(shape));
  for (float& value : values)
    value = is_integer ? std::rint(uniform(generator)) : uniform(generator);
  return from_floats(type, shape, values);
}

graph::Tensors random_inputs(const graph::Graph& graph, Seed seed) {
  graph::Tensors inputs;
  for (const graph::Port& port : graph.inputs()) {
    const graph::Value& input = graph.value(port.value);
    const CodeRange range = is_integer_code(input.type) ? code_range(input.type) : CodeRange{-2, 2};
    inputs[input.name] =
        random_tensor(input.type, input.shape, Seed{seed.value++}, static_cast<float>(range.lowest),
                      static_cast<float>(range.highest));
  }
  return inputs;
}

Tensor tensor_of(DType type, const Shape& shape, const std::vector<float>& values) {
  return from_floats(type, shape, values);
}

std::string op_sequence(const graph::Graph& graph) {
  std::string text;
  for (const graph::NodeId node : graph.nodes())
    text += formatted("{}{}", text.empty() ? "" : " ", graph::signature(graph.node(node).op).name);
  return text;
}

}  // namespace qfuse::test
