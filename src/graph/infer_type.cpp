#include <algorithm>
#include <initializer_list>

#include "core/elements.h"
#include "core/error.h"
#include "graph/infer.h"

namespace qfuse::graph {
namespace {

using Types = std::initializer_list<DType>;
constexpr Types kFloats{DType::f32, DType::f16, DType::bf16};
constexpr Types kAllFloats{DType::f32, DType::f16, DType::bf16, DType::f64};
constexpr Types kIndices{DType::i64, DType::i32};
constexpr Types kFloatsAndCodes{DType::f32, DType::f16,    DType::bf16,  DType::i8,
                                DType::u8,  DType::f8e4m3, DType::f8e5m2};
constexpr Types kWideNumbers{DType::f32, DType::f16, DType::bf16,
                             DType::f64, DType::i32, DType::i64};
constexpr Types kNumbers{DType::f32, DType::f16, DType::bf16, DType::f64,
                         DType::i8,  DType::u8,  DType::i32,  DType::i64};
constexpr Types kBooleans{DType::boolean};

bool is_one_of(DType type, Types types) { return std::ranges::find(types, type) != types.end(); }

DType expect(const Value& value, Types types) {
  if (is_one_of(value.type, types)) return value.type;
  std::string expected;
  for (const DType type : types)
    expected += formatted("{}{}", expected.empty() ? "" : " or ", to_string(type));
  fail("'{}' is {}; expected {}", value.name, to_string(value.type), expected);
}

DType common_type(const Operands& inputs) {
  for (const Operand& input : inputs) expect(input, {inputs[0].type});
  return inputs[0].type;
}

DType common_type(const Operands& inputs, Types types) {
  expect(inputs[0], types);
  return common_type(inputs);
}

DType common_float_type(const Operands& inputs) { return common_type(inputs, kFloats); }

struct TypeRules {
  const Operands& in;

  DType operator()(const Conv&) const { return common_float_type(in); }
  DType operator()(const ConvTranspose&) const { return common_float_type(in); }
  DType operator()(const Gemm&) const { return common_float_type(in); }
  DType operator()(const Unary auto&) const { return common_float_type(in); }
  DType operator()(const Binary auto&) const { return common_type(in, kNumbers); }
  DType operator()(const PRelu&) const { return common_float_type(in); }
  DType operator()(const Clip&) const { return common_type(in, kNumbers); }
  DType operator()(const MatMul&) const { return common_float_type(in); }
  DType operator()(const MatrixProduct&) const { return common_float_type(in); }
  DType operator()(const IntegerProduct& op) const {
    for (const std::size_t side : {0, 1})
      expect_if_given(side + 2, {expect(in[side], {DType::i8, DType::u8})});
    for (std::size_t i = 1; op.kind == IntegerProduct::Kind::conv && i < in.size(); i += 2)
      if (in[i].run_time)
        fail("'{}' depends on an input of the model; expected a constant", in[i].name);
    return DType::i32;
  }
  DType operator()(const Normalize&) const { return common_float_type(in); }
  DType operator()(const Softmax&) const { return common_float_type(in); }
  DType operator()(const Range&) const { return common_type(in, kWideNumbers); }
  DType operator()(const MoveBlocks&) const { return in[0].type; }
  DType operator()(const Slice&) const { return with_indices(); }
  DType operator()(const Split&) const { return with_indices(); }
  DType operator()(const Expand&) const { return with_indices(); }
  DType operator()(const Tile&) const { return with_indices(); }
  DType operator()(const AveragePool&) const { return common_float_type(in); }
  DType operator()(const GlobalAveragePool&) const { return common_float_type(in); }
  DType operator()(const GlobalMaxPool&) const { return common_float_type(in); }
  DType operator()(const MaxPool&) const { return expect(in[0], kFloatsAndCodes); }
  DType operator()(const Flatten&) const { return in[0].type; }
  DType operator()(const Transpose&) const { return in[0].type; }
  DType operator()(const Identity&) const { return in[0].type; }
  DType operator()(const Reshape&) const { return with_indices(); }
  DType operator()(const Squeeze&) const { return with_indices(); }
  DType operator()(const Unsqueeze&) const { return with_indices(); }
  DType operator()(const Gather&) const { return with_indices(); }
  DType operator()(const Concat&) const { return common_type(in); }
  DType operator()(const ShapeOf&) const { return DType::i64; }

  DType operator()(const Math& op) const {
    if (op.kind == Math::Kind::negation) return expect(in[0], kBooleans);
    return expect(
        in[0], op.kind == Math::Kind::abs || op.kind == Math::Kind::sign ? kNumbers : kAllFloats);
  }

  DType operator()(const Combine& op) const {
    if (op.kind == Combine::Kind::pow) {
      expect(in[1], kNumbers);
      return expect(in[0], kWideNumbers);
    }
    if (op.kind < Combine::Kind::equal) return common_type(in, kNumbers);
    if (op.kind == Combine::Kind::equal && in[0].type == DType::boolean) return common_type(in);
    common_type(in, op.kind < Combine::Kind::both ? kNumbers : kBooleans);
    return DType::boolean;
  }

  DType operator()(const Where&) const {
    expect(in[0], kBooleans);
    return expect(in[2], {in[1].type});
  }

  DType operator()(const Reduce& op) const {
    with_indices();
    const bool picks = op.kind == Reduce::Kind::max || op.kind == Reduce::Kind::min;
    return picks && !is_float8(in[0].type) ? in[0].type : expect(in[0], kWideNumbers);
  }

  DType operator()(const ArgExtreme&) const {
    expect(in[0], kNumbers);
    return DType::i64;
  }

  DType operator()(const MaxPoolIndices&) const {
    expect(in[0], {DType::f32, DType::f16, DType::bf16, DType::i8, DType::u8});
    return DType::i64;
  }

  DType operator()(const TopK& op) const {
    expect(in[0], kNumbers);
    with_indices();
    return op.gives_indices ? DType::i64 : in[0].type;
  }

  DType operator()(const Pad&) const {
    expect(in[1], kIndices);
    expect_if_given(2, {in[0].type});
    expect_if_given(3, kIndices);
    return in[0].type;
  }

  DType operator()(const Resize& op) const {
    expect_if_given(1, kAllFloats);
    expect_if_given(2, kAllFloats);
    expect_if_given(3, kIndices);
    return op.mode == Resize::Mode::nearest ? in[0].type : expect(in[0], kFloats);
  }

  DType operator()(const Pow&) const {
    expect(in[1], kWideNumbers);
    return expect(in[0], kFloats);
  }

  DType operator()(const BatchNorm&) const {
    for (const Operand& input : in) expect(input, kFloats);
    return in[0].type;
  }

  DType operator()(const ReduceMean&) const {
    with_indices();
    if (in[1].constant) {
      const std::vector<std::int64_t> axes = integers_of(*in[1].constant);
      if (!are_spatial_axes(axes, axes.size() + 2, Channels::first) &&
          !are_spatial_axes(axes, axes.size() + 2, Channels::last))
        fail("it reduces the axes {}; expected all the spatial axes and no others",
             list_text(axes));
    }
    return expect(in[0], kFloats);
  }

  DType operator()(const Cast& cast) const {
    const auto is_known = [&](DType type) {
      return (is_run_time_type(type) && !is_float8(type)) || (is_float(type) && !in[0].run_time);
    };
    if (!is_known(in[0].type) || !is_known(cast.to))
      fail("it converts {} to {}; expected float32, float16, bfloat16, integers or booleans",
           to_string(in[0].type), to_string(cast.to));
    return cast.to;
  }

  DType operator()(const Quantize& quantize) const {
    expect(in[0], kFloats);
    expect(in[1], kFloats);
    if (!is_half_or_single(quantize.precision))
      fail("it divides in {}; expected float32, float16 or bfloat16",
           to_string(quantize.precision));
    const bool has_zero_point = in.size() > 2;
    const DType type = quantize.output_type.value_or(has_zero_point ? in[2].type : DType::u8);
    if (!is_quantized(type))
      fail("it quantizes to {}; expected int8, uint8, float8e4m3 or float8e5m2", to_string(type));
    if (has_zero_point) expect_zero_point(type);
    return type;
  }

  DType operator()(const Dequantize& dequantize) const {
    expect(in[0], {DType::i8, DType::u8, DType::f8e4m3, DType::f8e5m2, DType::i32});
    expect(in[1], kFloats);
    if (in.size() > 2) expect_zero_point(in[0].type);
    const DType type = dequantize.output_type.value_or(in[1].type);
    if (!is_one_of(type, kFloats))
      fail("it dequantizes to {}; expected float32, float16 or bfloat16", to_string(type));
    return type;
  }

  void expect_zero_point(DType type) const {
    expect(in[2], {type});
    const std::optional<Tensor>& points = in[2].constant;
    if (!is_float8(type) || !points) return;
    for (const float point : to_floats(*points))
      if (point != 0) fail("its zero point is {}; expected 0 for {}", point, to_string(type));
  }

  void expect_if_given(std::size_t number, Types types) const {
    if (is_given(in, number)) expect(in[number], types);
  }

  DType with_indices() const {
    if (in.size() > 1) expect(in[1], kIndices);
    for (std::size_t i = 2; i < in.size(); ++i) expect_if_given(i, kIndices);
    return in[0].type;
  }
};

}  // namespace

void check_signature(const Op& op, const Operands& inputs) {
  const Signature& rules = signature(op);
  if (inputs.size() < rules.fewest_inputs)
    fail("it has {} inputs; expected at least {}", inputs.size(), rules.fewest_inputs);
  if (inputs.size() > rules.most_inputs)
    fail("it has {} inputs; expected at most {}", inputs.size(), rules.most_inputs);
  for (std::size_t i = rules.first_parameter; i < inputs.size(); ++i) {
    if (inputs[i].run_time)
      fail("'{}' depends on an input of the model; expected a constant", inputs[i].name);
  }
}

bool result_is_run_time(const Op& op, const Operands& inputs) {
  return !is<ShapeOf>(op) && std::ranges::any_of(inputs, &Operand::run_time);
}

DType infer_type(const Op& op, const Operands& inputs) {
  check_signature(op, inputs);
  const DType type = std::visit(TypeRules{inputs}, op);
  if (result_is_run_time(op, inputs) && !is_run_time_type(type))
    fail("its result is {}, which only constants may be", to_string(type));
  return type;
}

}  // namespace qfuse::graph
