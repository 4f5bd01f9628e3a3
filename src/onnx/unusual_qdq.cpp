#include <algorithm>

#include "core/elements.h"
#include "graph/infer.h"
#include "onnx/operators.h"
#include "onnx/translation.h"

// Q/DQ with scales in blocks, or with codes of 4 or 16 bits. They become float arithmetic, but for
// a DQ of 4 bits without blocks: its codes fit 8 bits, and so the kernels for those.

namespace qfuse::onnx {
namespace {

using namespace graph;

std::int64_t integer_attribute(const proto::NodeProto& node, std::string_view name) {
  const auto found = std::ranges::find(node.attribute(), name, &proto::AttributeProto::name);
  return found == node.attribute().end() ? 0 : found->i();
}

const NarrowCodes* codes_of(const Translation::Source& source, bool is_quantize) {
  const std::size_t number = is_quantize ? 2 : 0;
  if (number < source.narrow_codes.size() && source.narrow_codes[number])
    return source.narrow_codes[number];
  return is_quantize ? find_narrow_codes(integer_attribute(source.node, "output_dtype")) : nullptr;
}

/// The scale or zero point, as floats that broadcast to x.
ValueId spread(Translation& node, ValueId parameter) {
  const auto axis = node.attributes().get<std::int64_t>("axis", 1);
  const auto size = node.attributes().get<std::int64_t>("block_size", 0);
  if (size < 0) unsupported("block_size is {}; expected a positive number", size);
  const ValueId x = node.input(0);
  if (size == 0) return node.add(Cast{DType::f32}, {node.along_axis(parameter, x, axis)});

  const ValueId zero = node.integers({0});
  const ValueId axes = node.integers({axis});
  const ValueId block = node.integers({size});
  // The Reshape only refuses a parameter that has not one element for each block.
  const ValueId firsts = node.add(Slice{}, {x, zero, node.integers({INT64_MAX}), axes, block});
  parameter = node.add(Reshape{}, {parameter, node.add(ShapeOf{}, {firsts})});
  const ValueId length = node.add(Gather{}, {node.add(ShapeOf{}, {x}), axes});
  const ValueId positions = node.add(Range{}, {zero, length, node.integers({1})});
  return node.add(Gather{axis},
                  {node.add(Cast{DType::f32}, {parameter}), node.add(Div{}, {positions, block})});
}

std::optional<DType> stated_type(Translation& node) {
  std::optional<DType> type;
  node.attributes()("output_dtype", type);
  return type;
}

/// The type that a plain node would give.
template <class Kind>
DType usual_type(Translation& node) {
  const Kind op{.output_type = stated_type(node)};
  return infer_type(op, operands_of(node.graph(), node.inputs_for(op)));
}

void quantize_by_arithmetic(Translation& node) {
  const NarrowCodes* codes = node.narrow_results = codes_of(node.source(), true);
  node.attributes().ignore("output_dtype");
  const DType type = codes ? codes->held_as : usual_type<Quantize>(node);
  const Quantize op{.output_type = type, .saturate = node.attributes().get("saturate", true)};
  const DType precision = precision_of(node);
  const auto rounded = [&](ValueId x) {
    return node.add(Cast{DType::f32}, {is_half(precision) ? node.add(Cast{precision}, {x}) : x});
  };
  ValueId steps =
      rounded(node.add(Div{}, {rounded(node.input(0)), rounded(spread(node, node.input(1)))}));
  if (!is_float8(type)) {
    steps = node.add(Math{Math::Kind::round}, {steps});
    if (const std::optional<ValueId> zero = node.optional_input(2))
      steps = node.add(Add{}, {steps, spread(node, *zero)});
  }
  if (codes)
    steps = node.add(Clip{}, {steps, node.number(codes->lowest, DType::f32),
                              node.number(codes->highest, DType::f32)});
  if (type == DType::f32)
    node.define(Identity{}, {steps});
  else
    node.define(op, {steps, node.number(1, DType::f32)});
}

void dequantize_by_arithmetic(Translation& node) {
  const NarrowCodes* codes = codes_of(node.source(), false);
  const bool has_floats = codes && codes->held_as == DType::f32;
  const DType type = has_floats ? stated_type(node).value_or(node.type(node.input(1)))
                                : usual_type<Dequantize>(node);
  ValueId steps = node.input(0);
  if (!has_floats) steps = node.add(Dequantize{}, {steps, node.number(1, DType::f32)});
  if (const std::optional<ValueId> zero = node.optional_input(2);
      zero && !is_float8(node.type(*zero)))
    steps = node.add(Sub{}, {steps, spread(node, *zero)});
  node.define(Cast{type}, {node.add(Mul{}, {steps, spread(node, node.input(1))})});
}

}  // namespace

Translator find_unusual_qdq(const Translation::Source& source) {
  const proto::NodeProto& node = source.node;
  const bool is_quantize = node.op_type() == "QuantizeLinear";
  if ((!is_quantize && node.op_type() != "DequantizeLinear") ||
      (!is_standard_domain(node.domain()) && node.domain() != kOrtDomain))
    return nullptr;
  const NarrowCodes* codes = codes_of(source, is_quantize);
  const bool is_usual = !codes || (!is_quantize && is_integer_code(codes->held_as));
  if (is_usual && integer_attribute(node, "block_size") == 0) return nullptr;
  return is_quantize ? quantize_by_arithmetic : dequantize_by_arithmetic;
}

}  // namespace qfuse::onnx
