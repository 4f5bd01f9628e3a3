#include "quantize/rewriter.h"

#include <array>
#include <utility>

#include "core/elements.h"
#include "graph/interpreter.h"
#include "quantize/weights/layout.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

Tensor scalar_of(DType type, float value) { return from_floats(type, {}, std::array{value}); }

/// INT8 codes plus 128.
Tensor shifted_to_unsigned(const Tensor& codes) {
  Tensor shifted(DType::u8, codes.shape());
  std::ranges::transform(codes.bytes(), shifted.bytes().begin(),
                         [](std::byte code) { return code ^ std::byte{0x80}; });
  return shifted;
}

}  // namespace

Copies Rewriter::add_all(const Scheme& scheme) {
  Copies copies;
  for (const NodeId node : source().nodes())
    copies[source().output(node)] = add_copy(node, copies, scheme);
  return copies;
}

ValueId Rewriter::add_copy(NodeId id, const Copies& copies, const Scheme& scheme) {
  const ValueId result = source().output(id);
  const bool ends_in_pair = scheme.outputs.contains(result);
  const std::string result_name = name_for_copy(result);
  const std::string name = ends_in_pair ? new_name(result_name + "_float") : result_name;
  ValueId floats{};
  if (scheme.quantizes(source(), id)) {
    floats = add_layer(id, copies, scheme, name);
  } else {
    std::vector<ValueId> inputs;
    for (const ValueId input : source().node(id).inputs) {
      inputs.push_back(copy_of(input, copies));
      if (scheme.sites.contains({id, input}))
        inputs.back() = through_pair(inputs.back(), scheme.encodings.at(input));
    }
    floats = add_like(id, source().node(id).op, std::move(inputs), name);
  }
  if (!ends_in_pair) return floats;
  const ValueId rounded = through_pair(floats, scheme.encodings.at(result), result_name);
  return pairs_[rounded] = rounded;
}

ValueId Rewriter::add_layer(NodeId id, const Copies& copies, const Scheme& scheme,
                            const std::string& result_name) {
  const Node& node = source().node(id);
  std::vector inputs{
      through_pair(copy_of(node.inputs[0], copies), scheme.encodings.at(node.inputs[0])),
      quantized_weights(id, scheme)};
  const std::optional<ValueId> bias = source().optional_input(id, 2);
  const auto add_with_own_bias = [&](const std::string& name) {
    if (bias) inputs.push_back(copy_of(*bias, copies));
    return add_like(id, node.op, inputs, name);
  };
  if (!scheme.corrections.contains(id)) return add_with_own_bias(result_name);

  const DType type = source().type(node.inputs[0]);
  const std::vector<double>& correction = scheme.corrections.at(id);
  const auto* gemm = std::get_if<Gemm>(&node.op);
  if (is<MatMul>(node.op) || (gemm && gemm->beta != 1) || (bias && !source().constant(*bias))) {
    const Tensor addend = along_axis(type, correction, WeightLayout(source(), id).output_axis);
    const ValueId sum = add_with_own_bias(new_name(result_name + "_uncorrected"));
    return add_node(node.name + "_corrected", Add{},
                    {sum, add_constant(node.name + "_correction", addend)}, result_name);
  }
  Tensor corrected = along_axis(type, correction, -1);
  if (bias) corrected = evaluate(Add{}, {*source().constant(*bias), corrected});
  inputs.push_back(add_constant(node.name + "_bias", corrected));
  return add_like(id, node.op, inputs, result_name);
}

// The scales are float32 also in a half-precision model, where small ones would lose their digits.
ValueId Rewriter::through_pair(ValueId value, const Encoding& encoding,
                               const std::string& result_name) {
  if (pairs_.contains(value)) return pairs_.at(value);
  const std::string name = graph().name(value);
  std::vector inputs{as_type(DType::f32, value),
                     add_constant(name + "_scale", scalar_of(DType::f32, encoding.scale))};
  Quantize quantize;
  // ONNX Runtime's optimizer takes an FP8 zero point for an unsigned one, and drops a Relu before
  // it.
  if (is_float8(encoding.type))
    quantize.output_type = encoding.type;
  else
    inputs.push_back(add_constant(
        name + "_zero_point", scalar_of(encoding.type, static_cast<float>(encoding.zero_point))));
  inputs.front() = add_node(name + "_q", quantize, inputs);

  const DType type = graph().type(value);
  if (type == DType::f32)
    return pairs_[value] = add_node(name + "_dq", Dequantize{}, inputs, result_name);
  return pairs_[value] = add_node(name + "_rounded", Cast{type},
                                  {add_node(name + "_dq", Dequantize{}, inputs)}, result_name);
}

ValueId Rewriter::quantized_weights(NodeId layer, const Scheme& scheme) {
  const WeightCodes& own = *scheme.weights.at(layer);
  if (weights_.contains(&own)) return weights_.at(&own);
  const ValueId weights = source().input(layer, 1);
  const std::string& name = source().name(weights);
  const auto stored = [&](const Tensor& codes) {
    return scheme.unsigned_weights ? shifted_to_unsigned(codes) : codes;
  };
  const ValueId reals = add_node(
      name + "_dq", Dequantize{.axis = own.axis},
      {add_constant(name + "_codes", stored(own.codes)), add_constant(name + "_scale", own.scales),
       add_constant(name + "_zero_point", stored(Tensor(own.codes.type(), own.scales.shape())))});
  return weights_[&own] = as_type(source().type(weights), reals);
}

Derived apply_scheme(const Graph& graph, const Scheme& scheme) {
  Rewriter rewriter(graph);
  Copies copies = rewriter.add_all(scheme);
  return std::move(rewriter).finish(std::move(copies));
}

}  // namespace qfuse::quantizer
