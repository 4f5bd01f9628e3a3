#include <algorithm>
#include <initializer_list>

#include "core/elements.h"
#include "core/error.h"
#include "graph/infer.h"

namespace qfuse::graph {
namespace {

using Types = std::initializer_list<DType>;
constexpr Types kFloats{DType::f32, DType::f16};
constexpr Types kAllFloats{DType::f32, DType::f16, DType::bf16, DType::f64};
constexpr Types kIndices{DType::i64, DType::i32};
constexpr Types kRunTimeTypes{DType::f32, DType::f16, DType::i8, DType::u8};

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

DType common_float_type(const Operands& inputs) {
  expect(inputs[0], kFloats);
  return common_type(inputs);
}

struct TypeRules {
  const Operands& in;

  DType operator()(const Conv&) const { return common_float_type(in); }
  DType operator()(const Gemm&) const { return common_float_type(in); }
  DType operator()(const Unary auto&) const { return common_float_type(in); }
  DType operator()(const Binary auto&) const { return common_float_type(in); }
  DType operator()(const AveragePool&) const { return common_float_type(in); }
  DType operator()(const GlobalAveragePool&) const { return common_float_type(in); }
  DType operator()(const GlobalMaxPool&) const { return common_float_type(in); }
  DType operator()(const MaxPool&) const { return expect(in[0], kRunTimeTypes); }
  DType operator()(const Flatten&) const { return in[0].type; }
  DType operator()(const Transpose&) const { return in[0].type; }
  DType operator()(const Identity&) const { return in[0].type; }
  DType operator()(const Reshape&) const { return with_indices(); }
  DType operator()(const Squeeze&) const { return with_indices(); }
  DType operator()(const Unsqueeze&) const { return with_indices(); }
  DType operator()(const Gather&) const { return with_indices(); }
  DType operator()(const Concat&) const { return common_type(in); }
  DType operator()(const ShapeOf&) const { return DType::i64; }

  DType operator()(const MatMul&) const {
    if (in[1].constant && in[1].shape.size() != 2)
      fail("the weights '{}' have shape {}; expected a matrix", in[1].name, to_string(in[1].shape));
    return common_float_type(in);
  }

  DType operator()(const Pow&) const {
    expect(in[1], {DType::f32, DType::f16, DType::f64, DType::i32, DType::i64});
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
    const auto within = [&](Types types) {
      return is_one_of(in[0].type, types) && is_one_of(cast.to, types);
    };
    const bool at_build_time = within(kAllFloats) || within(kIndices);
    if (!within(kFloats) && (in[0].run_time || !at_build_time))
      fail("it converts {} to {}; expected float32 and float16", to_string(in[0].type),
           to_string(cast.to));
    return cast.to;
  }

  DType operator()(const Quantize& quantize) const {
    expect(in[0], kFloats);
    expect(in[1], kFloats);
    const bool has_zero_point = in.size() > 2;
    const DType type = quantize.output_type.value_or(has_zero_point ? in[2].type : DType::u8);
    if (!is_integer_code(type)) fail("it quantizes to {}; expected int8 or uint8", to_string(type));
    if (has_zero_point) expect(in[2], {type});
    return type;
  }

  DType operator()(const Dequantize& dequantize) const {
    expect(in[0], {DType::i8, DType::u8, DType::i32});
    expect(in[1], kFloats);
    if (in.size() > 2) expect(in[2], {in[0].type});
    const DType type = dequantize.output_type.value_or(in[1].type);
    if (!is_one_of(type, kFloats))
      fail("it dequantizes to {}; expected float32 or float16", to_string(type));
    return type;
  }

  DType with_indices() const {
    if (in.size() > 1) expect(in[1], kIndices);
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
  if (result_is_run_time(op, inputs)) expect(inputs[0], kRunTimeTypes);
  return type;
}

}  // namespace qfuse::graph
