#include <map>
#include <string_view>

#include "core/elements.h"
#include "core/math.h"
#include "onnx/operators.h"
#include "onnx/translation.h"

// The float operators of ONNX Runtime's optimizer, taken apart again for qfuse's own fusions.

namespace qfuse::onnx {
namespace {

using namespace graph;

void define_activation(Translation& node, ValueId x, std::vector<float> numbers) {
  const std::string name = node.attributes().get<std::string>("activation", "");
  const bool has_bounds = numbers.size() == 2;
  numbers.resize(2);
  const std::map<std::string_view, Op> kinds{
      {"", Identity{}},           {"HardSigmoid", HardSigmoid{numbers[0], numbers[1]}},
      {"HardSwish", HardSwish{}}, {"LeakyRelu", LeakyRelu{numbers[0]}},
      {"Relu", Relu{}},           {"Sigmoid", Sigmoid{}},
      {"Softplus", Softplus{}},   {"Tanh", Tanh{}}};
  if (name == "Clip" && has_bounds)
    node.define(Clip{},
                {x, node.number(numbers[0], node.type(x)), node.number(numbers[1], node.type(x))});
  else if (kinds.contains(name))
    node.define(kinds.at(name), {x});
  else
    unsupported("the activation '{}' is not supported", name);
}

/// With the input of this number added, if that is present.
ValueId plus_input(Translation& node, ValueId x, std::size_t number) {
  return node.optional_input(number) ? node.add(Add{}, {x, node.input(number)}) : x;
}

void fused_conv(Translation& node) {
  std::vector inputs{node.input(0), node.input(1)};
  if (node.optional_input(2)) inputs.push_back(node.input(2));
  const ValueId sums = node.add(read_attributes<Conv>(node.attributes()), inputs);
  define_activation(node, plus_input(node, sums, 3),
                    node.attributes().get("activation_params", std::vector<float>{}));
}

void fused_gemm(Translation& node) {
  AttributeReader& attributes = node.attributes();
  const Gemm op = read_attributes<Gemm>(attributes);
  auto [last, inputs] =
      gemm_steps(node, op, node.input(0), op.beta == 0 ? std::nullopt : node.optional_input(2));
  const bool leaks = attributes.get<std::string>("activation", "") == "LeakyRelu";
  define_activation(
      node, node.add(std::move(last), std::move(inputs)),
      {attributes.get("activation_alpha", leaks ? LeakyRelu().alpha : HardSigmoid().alpha),
       attributes.get("activation_beta", HardSigmoid().beta)});
}

/// Takes the first axis to the place before the last.
ValueId rows_after_batch(Translation& node, ValueId x) {
  const ValueId rows = node.add(ShapeOf{.end = 1}, {x});
  const ValueId columns = node.add(ShapeOf{.start = -1}, {x});
  const ValueId stack =
      node.add(Reshape{}, {x, node.add(Concat{}, {rows, node.integers({-1}), columns})});
  return node.add(Reshape{}, {node.add(Transpose{{1, 0, 2}}, {stack}),
                              node.add(Concat{}, {node.add(ShapeOf{1, -1}, {x}), rows, columns})});
}

void fused_matmul(Translation& node) {
  const auto side = [&](std::size_t number, std::string_view swaps, std::string_view swaps_batch) {
    ValueId x = node.input(number);
    if (node.attributes().get(swaps_batch, false)) x = rows_after_batch(node, x);
    return node.attributes().get(swaps, false) ? swap_last_axes(node, x) : x;
  };
  const std::vector sides{side(0, "transA", "transBatchA"), side(1, "transB", "transBatchB")};
  const ValueId product =
      node.add(node.graph().is_run_time(sides[1]) ? Op(MatrixProduct{}) : MatMul{}, sides);
  node.define(Mul{},
              {product, node.number(node.attributes().get("alpha", 1.0F), node.type(product))});
}

void quick_gelu(Translation& node) {
  node.define(Swish{node.attributes().get("alpha", 1.702F)}, {node.input(0)});
}

template <Gelu::Approximation kApproximation>
void gelu_after_bias(Translation& node) {
  node.define(Gelu{kApproximation}, {plus_input(node, node.input(0), 1)});
}

void bias_add(Translation& node) {
  node.define(Add{}, {plus_input(node, node.input(0), 1), node.input(2)});
}

void skip_layer_normalization(Translation& node) {
  const ValueId sum = node.define(Add{}, {plus_input(node, node.input(0), 4), node.input(1)}, 3);
  std::vector inputs{sum, node.input(2)};
  if (node.optional_input(3)) inputs.push_back(node.input(3));
  const Normalize op{.epsilon = node.attributes().get("epsilon", 1e-12F)};
  node.define(op, inputs);
  define_statistics(node, op, sum);
}

/// Each column has blocks of packed codes, with a scale and a zero point for each block.
Tensor unpacked_weights(Translation& node) {
  const auto stored = [&](std::size_t number) {
    const Tensor* tensor = node.graph().constant(node.input(number));
    if (!tensor)
      unsupported("'{}' depends on an input of the model, or is computed; expected a constant",
                  node.graph().name(node.input(number)));
    return *tensor;
  };
  AttributeReader& attributes = node.attributes();
  attributes.only("bits", {2, 4, 8});
  const auto bits = attributes.get<std::int64_t>("bits", 4);
  const Shape shape{attributes.required<std::int64_t>("K"), attributes.required<std::int64_t>("N")};
  const auto size = attributes.required<std::int64_t>("block_size");
  if (element_count(shape) == 0 || size < 8 || size > INT32_MAX || size % 8 != 0)
    unsupported("it has blocks of {} for {} weights", size, to_string(shape));
  const std::int64_t blocks = ceil_div(shape[0], size);
  const Tensor codes = stored(1);
  const std::vector<float> scales = to_floats(stored(2));
  const Tensor zeros = node.optional_input(3) ? stored(3) : Tensor();
  const bool has_packed_zeros = zeros.type() == DType::u8;
  const std::int64_t zero_pitch = has_packed_zeros ? round_up(blocks, 8 / bits) : blocks;
  if (std::ssize(scales) != blocks * shape[1] || codes.type() != DType::u8 ||
      codes.size() != std::ssize(scales) * (size * bits / 8) ||
      (zeros.size() > 0 &&
       zeros.size() * (has_packed_zeros ? 8 / bits : 1) != zero_pitch * shape[1]))
    unsupported("its codes, scales and zero points do not fit {} weights", to_string(shape));

  const auto code = [&](const Tensor& packed, std::int64_t i) {
    return packed.values<std::uint8_t>()[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1);
  };
  std::vector<float> weights(element_count(shape));
  for (std::int64_t i = 0; i < std::ssize(weights); ++i) {
    const std::int64_t row = i / shape[1];
    const std::int64_t column = i % shape[1];
    const std::int64_t place = column * zero_pitch + row / size;
    const double zero = zeros.size() == 0 ? 1 << (bits - 1)
                        : has_packed_zeros
                            ? code(zeros, place)
                            : read_element(zeros.bytes().data(), zeros.type(), place);
    weights[i] = static_cast<float>(code(codes, column * blocks * size + row) - zero) *
                 scales[column * blocks + row / size];
  }
  return from_floats(node.type(node.input(0)), shape, weights);
}

void matmul_n_bits(Translation& node) {
  node.attributes().ignore("accuracy_level");  // It only permits less.
  node.attributes().only("weight_prepacked", {0});
  if (node.optional_input(4)) unsupported("g_idx is not supported");
  const ValueId product =
      node.add(MatMul{}, {node.input(0), node.constant(unpacked_weights(node))});
  node.define(Identity{}, {plus_input(node, product, 5)});
}

}  // namespace

Translator find_fused_operator(const proto::NodeProto& node) {
  static const std::map<std::string_view, Translator> kTranslators{
      {"BiasAdd", bias_add},
      {"BiasGelu", gelu_after_bias<Gelu::Approximation::none>},
      {"FastGelu", gelu_after_bias<Gelu::Approximation::tanh>},
      {"FusedConv", fused_conv},
      {"FusedGemm", fused_gemm},
      {"FusedMatMul", fused_matmul},
      {"Gelu", gelu_after_bias<Gelu::Approximation::none>},
      {"MatMulNBits", matmul_n_bits},
      {"QuickGelu", quick_gelu},
      {"SkipLayerNormalization", skip_layer_normalization},
  };
  const auto found = kTranslators.find(node.op_type());
  return node.domain() == kOrtDomain && found != kTranslators.end() ? found->second : nullptr;
}

}  // namespace qfuse::onnx
