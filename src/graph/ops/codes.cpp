#include "graph/ops/codes.h"

#include "core/elements.h"
#include "core/error.h"
#include "graph/ops/rules.h"

namespace qfuse::graph {

using namespace reference;

namespace {

void expect_zero_point(const Operands& in, DType type) {
  expect(in[2], {type});
  const std::optional<Tensor>& points = in[2].constant;
  if (!is_float8(type) || !points) return;
  for (const float point : to_floats(*points))
    if (point != 0) fail("its zero point is {}; expected 0 for {}", point, to_string(type));
}

Shape scaled_along(const Operands& in, std::int64_t axis) {
  const Shape& x = in[0].shape;
  const std::int64_t scales = element_count(in[1].shape);
  if (in.size() > 2 && element_count(in[2].shape) != scales)
    fail("it has {} scales but {} zero points", scales, element_count(in[2].shape));
  if (scales == 1) return x;
  expect_rank(in[1], 1);
  if (*position(x, axis) != scales)
    fail("it has {} scales, but axis {} of {} has length {}{}", scales, axis, shown(in[0]),
         *position(x, axis),
         x[0] == scales ? "\n  help: axis defaults to 1; set axis=0 for one scale per filter" : "");
  return x;
}

Scaling scaling(const Call& call, std::int64_t axis) {
  Scaling result{call.floats(1), std::vector<std::int64_t>(call.tensor(1).size()), axis};
  for (std::int64_t i = 0; call.in.size() > 2 && i < call.tensor(2).size(); ++i)
    result.zero_points[i] =
        static_cast<std::int64_t>(read_element(call.tensor(2).bytes().data(), call.in[2].type, i));
  return result;
}

}  // namespace

DType Quantize::infer_type(const Operands& in) const {
  expect(in[0], kFloats);
  expect(in[1], kFloats);
  if (!is_half_or_single(precision))
    fail("it divides in {}; expected float32, float16 or bfloat16", to_string(precision));
  const bool has_zero_point = in.size() > 2;
  const DType type = output_type.value_or(has_zero_point ? in[2].type : DType::u8);
  if (!is_quantized(type))
    fail("it quantizes to {}; expected int8, uint8, float8e4m3 or float8e5m2", to_string(type));
  if (has_zero_point) expect_zero_point(in, type);
  return type;
}

Shape Quantize::infer_shape(const Operands& in) const { return scaled_along(in, axis); }

Tensor Quantize::evaluate(const Call& call) const {
  Scaling parameters = scaling(call, axis);
  parameters.precision = precision;
  if (is_float8(call.type)) return quantize_to_float8(call.floats(0), parameters, call.type, *this);
  return quantize(call.floats(0), parameters, call.type);
}

DType Dequantize::infer_type(const Operands& in) const {
  expect(in[0], {DType::i8, DType::u8, DType::f8e4m3, DType::f8e5m2, DType::i32});
  expect(in[1], kFloats);
  if (in.size() > 2) expect_zero_point(in, in[0].type);
  const DType type = output_type.value_or(in[1].type);
  if (!is_one_of(type, kFloats))
    fail("it dequantizes to {}; expected float32, float16 or bfloat16", to_string(type));
  return type;
}

Shape Dequantize::infer_shape(const Operands& in) const { return scaled_along(in, axis); }

Tensor Dequantize::evaluate(const Call& call) const {
  return dequantize(call.tensor(0), scaling(call, axis));
}

}  // namespace qfuse::graph
