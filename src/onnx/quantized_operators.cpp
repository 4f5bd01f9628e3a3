#include <algorithm>
#include <array>
#include <map>
#include <string_view>

#include "core/elements.h"
#include "graph/infer.h"
#include "onnx/operators.h"
#include "onnx/translation.h"

// The operator form of quantization: ONNX's own, and that of ONNX Runtime's domain com.microsoft.
// Most take each tensor as three inputs in a row: codes, scale and optional zero point.
// Also ModelOpt's own Q/DQ for E4M3.

namespace qfuse::onnx {
namespace {

using namespace graph;

std::vector<ValueId> with_parameters(const Translation& node, ValueId x, std::size_t scale) {
  std::vector inputs{x, node.input(scale)};
  if (const std::optional<ValueId> zero = node.optional_input(scale + 1)) inputs.push_back(*zero);
  return inputs;
}

/// The real values of the codes that are input number `first`.
ValueId real(Translation& node, std::size_t first, std::int64_t axis = 1) {
  return node.add(Dequantize{axis, DType::f32},
                  with_parameters(node, node.input(first), first + 1));
}

/// Without a zero point, the codes have the type of input number `like`.
void define_codes(Translation& node, ValueId y, std::size_t scale, std::size_t like = 0) {
  const DType type = node.type(node.optional_input(scale + 1).value_or(node.input(like)));
  node.define(Quantize{.output_type = type}, with_parameters(node, y, scale));
}

/// An i32 bias is in units of the products, whose scales are inputs 1 and 4.
ValueId real_bias(Translation& node, ValueId bias) {
  const ValueId scales = node.add(Mul{}, {node.input(1), node.input(4)});
  return node.add(Dequantize{-1, DType::f32}, {bias, scales});
}

Op matrix_product(const Translation& node, ValueId b) {
  return node.graph().is_run_time(b) ? Op(MatrixProduct{}) : Op(MatMul{});
}

void linear_conv(Translation& node) {
  std::vector inputs{real(node, 0), real(node, 3, 0)};
  if (const std::optional<ValueId> bias = node.optional_input(8))
    inputs.push_back(real_bias(node, *bias));
  define_codes(node, node.add(read_attributes<Conv>(node.attributes()), inputs), 6);
}

void linear_matmul(Translation& node) {
  const std::vector sides{real(node, 0, -2), real(node, 3, -1)};
  define_codes(node, node.add(matrix_product(node, sides[1]), sides), 6);
}

void linear_gemm(Translation& node) {
  Gemm gemm = read_attributes<Gemm>(node.attributes());
  gemm.beta = gemm.alpha;
  std::vector inputs{real(node, 0), real(node, 3, gemm.transpose_b ? 0 : 1)};
  if (const std::optional<ValueId> bias = node.optional_input(6))
    inputs.push_back(real_bias(node, *bias));
  if (node.optional_input(7))
    define_codes(node, node.add(gemm, inputs), 7);
  else
    node.define(gemm, inputs);
}

template <class Kind>
void linear_unary(Translation& node) {
  node.attributes().only("channels_last", {0});
  define_codes(node, node.add(read_attributes<Kind>(node.attributes()), {real(node, 0)}), 3);
}

template <class Kind>
void linear_binary(Translation& node) {
  define_codes(node, node.add(Kind{}, {real(node, 0), real(node, 3)}), 6);
}

void linear_mean(Translation& node) {
  const Reduce mean = read_attributes(node.attributes(), Reduce{Reduce::Kind::mean});
  const ValueId axes = node.integers(node.attributes().old_input());
  define_codes(node, node.add(mean, {real(node, 0), axes}), 3);
}

void linear_softmax(Translation& node) {
  const auto opset = node.attributes().get<std::int64_t>("opset", kExportedOpset);
  auto [op, inputs] = softmax_steps(node, Softmax::Kind::plain, real(node, 0), opset);
  define_codes(node, node.add(std::move(op), std::move(inputs)), 3);
}

void linear_where(Translation& node) {
  define_codes(node, node.add(Where{}, {node.input(0), real(node, 1), real(node, 4)}), 7, 1);
}

void linear_concat(Translation& node) {
  std::vector<ValueId> parts;
  for (std::size_t first = 2; first < node.input_count(); first += 3)
    parts.push_back(real(node, first));
  define_codes(node, node.add(read_attributes<Concat>(node.attributes()), parts), 0, 2);
}

/// The operator form leaves a Resize on the codes themselves. ONNX does not say how it rounds.
void resize(Translation& node) {
  const Resize op = read_attributes<Resize>(node.attributes());
  const DType type = node.type(node.input(0));
  std::vector<ValueId> inputs = node.inputs_for(op);
  if (op.mode == Resize::Mode::nearest || (type != DType::i8 && type != DType::u8)) {
    node.define(op, inputs);
    return;
  }
  const ValueId one = node.number(1, DType::f32);
  inputs.front() = node.add(Dequantize{}, {inputs.front(), one});
  node.define(Quantize{.output_type = type}, {node.add(op, inputs), one});
}

/// The codes, the scale and the zero point, each as a step that is not added yet.
std::array<std::pair<Op, std::vector<ValueId>>, 3> dynamic_steps(Translation& node, ValueId x) {
  const ValueId zero = node.number(0, DType::f32);
  const ValueId one = node.number(1, DType::f32);
  const auto bound = [&](Reduce::Kind over_all, Combine::Kind with_zero) {
    return node.add(Combine{with_zero}, {node.add(Reduce{over_all, false}, {x}), zero});
  };
  const ValueId least = bound(Reduce::Kind::min, Combine::Kind::min);
  const ValueId range = node.add(Sub{}, {bound(Reduce::Kind::max, Combine::Kind::max), least});
  const ValueId step = node.add(Div{}, {range, node.number(255, DType::f32)});
  const ValueId is_flat = node.add(Combine{Combine::Kind::equal}, {range, zero});
  const ValueId scale = node.add(Where{}, {is_flat, one, step});
  const auto steps_in = [&](ValueId value) {
    return node.add(Math{Math::Kind::round}, {node.add(Div{}, {value, scale})});
  };
  const ValueId offset = node.add(Sub{}, {zero, steps_in(least)});
  return {{{Quantize{}, {node.add(Add{}, {steps_in(x), offset}), one}},
           {Identity{}, {scale}},
           {Quantize{}, {offset, one}}}};
}

void dynamic_quantize(Translation& node) {
  for (std::size_t output = 0; const auto& [op, inputs] : dynamic_steps(node, node.input(0))) {
    if (node.needs(output)) node.define(op, inputs, output);
    ++output;
  }
}

/// `a` is the codes, their scale and their zero point. `b` says which inputs the other side's are.
void define_scaled_product(Translation& node, const std::array<ValueId, 3>& a, std::size_t b_scale,
                           std::size_t b_zero, std::size_t bias) {
  const ValueId sums = node.add(IntegerProduct{IntegerProduct::Kind::matmul},
                                {a[0], node.input(1), a[2], node.input_or_gap(b_zero)});
  const ValueId scales = node.add(Mul{}, {a[1], node.input(b_scale)});
  const std::vector sides{node.add(Cast{node.type(scales)}, {sums}), scales};
  if (node.optional_input(bias))
    node.define(Add{}, {node.add(Mul{}, sides), node.input(bias)});
  else
    node.define(Mul{}, sides);
}

void dynamic_quantize_matmul(Translation& node) {
  std::array<ValueId, 3> a{};
  std::ranges::transform(dynamic_steps(node, node.input(0)), a.begin(),
                         [&](const auto& step) { return node.add(step.first, step.second); });
  define_scaled_product(node, a, 2, 3, 4);
}

void matmul_integer_to_float(Translation& node) {
  define_scaled_product(node, {node.input(0), node.input(2), node.input_or_gap(4)}, 3, 5, 6);
}

template <class Kind>
void as_standard(Translation& node) {
  const Kind op = read_attributes<Kind>(node.attributes());
  node.define(op, node.inputs_for(op));
}

/// ModelOpt's pair has no axis along which further scales could run.
ValueId modelopt_scale(const Translation& node) {
  if (node.input_count() != 2) unsupported("it has {} inputs; expected 2", node.input_count());
  if (const Tensor* scale = node.graph().constant(node.input(1)); scale && scale->size() != 1)
    unsupported("it has {} scales; expected one", scale->size());
  return node.input(1);
}

void modelopt_quantize(Translation& node) {
  node.define(Quantize{.output_type = DType::f8e4m3}, {node.input(0), modelopt_scale(node)});
}

/// The file declares the codes as uint8, so stored ones need their true type.
void modelopt_dequantize(Translation& node) {
  ValueId codes = node.input(0);
  if (const Tensor* stored = node.graph().constant(codes); stored && stored->type() == DType::u8) {
    Tensor retyped(DType::f8e4m3, stored->shape());
    std::ranges::copy(stored->bytes(), retyped.bytes().begin());
    codes = node.constant(retyped);
  }
  if (node.type(codes) != DType::f8e4m3)
    unsupported("it reads {}; expected stored codes, or those of a TRT_FP8QuantizeLinear",
                to_string(node.type(codes)));
  node.define(Dequantize{}, {codes, modelopt_scale(node)});
}

}  // namespace

// qfuse states any precision but FP32 itself, so that the engines of release 0.1 keep their
// meaning.
DType precision_of(Translation& node) {
  std::optional<DType> stated;
  node.attributes()("precision", stated);
  if (stated) return *stated;
  const DType scale = node.type(node.input(1));
  return node.opset() >= kOpsetOfPrecision && !node.is_written_by_qfuse() && is_half(scale)
             ? scale
             : DType::f32;
}

Translator find_quantized_operator(const proto::NodeProto& node) {
  using Translators = std::map<std::string_view, Translator>;
  static const Translators kStandard{
      {"DynamicQuantizeLinear", dynamic_quantize},
      {"QLinearConv", linear_conv},
      {"QLinearMatMul", linear_matmul},
      {"Resize", resize},
  };
  static const Translators kMicrosoft{
      {"DequantizeLinear", as_standard<Dequantize>},
      {"DynamicQuantizeMatMul", dynamic_quantize_matmul},
      {"MatMulIntegerToFloat", matmul_integer_to_float},
      {"QGemm", linear_gemm},
      {"QLinearAdd", linear_binary<Add>},
      {"QLinearAveragePool", linear_unary<AveragePool>},
      {"QLinearConcat", linear_concat},
      {"QLinearGlobalAveragePool", linear_unary<GlobalAveragePool>},
      {"QLinearLeakyRelu", linear_unary<LeakyRelu>},
      {"QLinearMul", linear_binary<Mul>},
      {"QLinearReduceMean", linear_mean},
      {"QLinearSigmoid", linear_unary<Sigmoid>},
      {"QLinearSoftmax", linear_softmax},
      {"QLinearWhere", linear_where},
      {"QuantizeLinear", as_standard<Quantize>},
  };
  const bool is_standard = is_standard_domain(node.domain());
  if (is_standard || node.domain() == "trt") {
    if (node.op_type() == "TRT_FP8QuantizeLinear") return modelopt_quantize;
    if (node.op_type() == "TRT_FP8DequantizeLinear") return modelopt_dequantize;
  }
  if (!is_standard && node.domain() != kOrtDomain) return nullptr;
  const Translators& translators = is_standard ? kStandard : kMicrosoft;
  const auto found = translators.find(node.op_type());
  return found != translators.end() ? found->second : nullptr;
}

}  // namespace qfuse::onnx
