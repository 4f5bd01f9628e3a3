#include <cmath>
#include <map>
#include <string_view>

#include "core/elements.h"
#include "onnx/operators.h"
#include "onnx/translation.h"

// The standard operators that are compositions of graph::Op, or depend on more than attributes.

namespace qfuse::onnx {
namespace {

using namespace graph;

/// A constant of the first input's type.
ValueId number(Translation& node, float value) {
  return node.number(value, node.type(node.input(0)));
}

void dropout(Translation& node) {
  node.attributes().ignore("ratio");
  node.attributes().ignore("seed");
  const auto is_zero = [&](ValueId value) {
    const Tensor* elements = node.graph().constant(value);
    return elements && *elements == Tensor(elements->type(), elements->shape());
  };
  if (const std::optional<ValueId> training = node.optional_input(2)) {
    const std::optional<ValueId> ratio = node.optional_input(1);
    if (!is_zero(*training) && !(ratio && is_zero(*ratio)))
      unsupported("it may be in training mode; export the model in evaluation mode");
  }
  node.define(Identity{}, {node.input(0)});
  const DType mask = node.opset() < 10 ? node.type(node.input(0)) : DType::boolean;
  if (node.needs(1))
    node.define(Expand{}, {node.number(1, mask), node.add(ShapeOf{}, {node.input(0)})}, 1);
}

void clip(Translation& node) {
  const bool has_gap = node.input_count() == 3 && !node.optional_input(1);
  if (has_gap)
    node.define(Clip{}, {node.input(0), number(node, -HUGE_VALF), node.input(2)});
  else
    node.define(Clip{}, node.inputs_for(Clip{}));
}

void negate(Translation& node) { node.define(Mul{}, {node.input(0), number(node, -1)}); }
void reciprocal(Translation& node) { node.define(Div{}, {number(node, 1), node.input(0)}); }

void softsign(Translation& node) {
  const ValueId size = node.add(Math{Math::Kind::abs}, {node.input(0)});
  node.define(Div{}, {node.input(0), node.add(Add{}, {size, number(node, 1)})});
}

/// positive * max(x, 0) + negative * (exp(min(x, 0) / width) - 1).
void exponential_unit(Translation& node, float positive, float negative, float width) {
  const ValueId x = node.input(0);
  ValueId below = node.add(Clip{}, {x, number(node, -HUGE_VALF), number(node, 0)});
  if (width != 1) below = node.add(Div{}, {below, number(node, width)});
  below = node.add(Sub{}, {node.add(Math{Math::Kind::exp}, {below}), number(node, 1)});
  if (negative != 1) below = node.add(Mul{}, {below, number(node, negative)});
  ValueId above = node.add(Relu{}, {x});
  if (positive != 1) above = node.add(Mul{}, {above, number(node, positive)});
  node.define(Add{}, {above, below});
}

void elu(Translation& node) { exponential_unit(node, 1, node.attributes().get("alpha", 1.0F), 1); }

void celu(Translation& node) {
  const float alpha = node.attributes().get("alpha", 1.0F);
  exponential_unit(node, 1, alpha, alpha);
}

void selu(Translation& node) {
  const float gamma = node.attributes().get("gamma", 1.050701F);
  exponential_unit(node, gamma, gamma * node.attributes().get("alpha", 1.6732632F), 1);
}

void thresholded_relu(Translation& node) {
  const ValueId threshold = number(node, node.attributes().get("alpha", 1.0F));
  const ValueId passes = node.add(Combine{Combine::Kind::greater}, {node.input(0), threshold});
  node.define(Where{}, {passes, node.input(0), number(node, 0)});
}

void is_nan(Translation& node) {
  const ValueId is_number = node.add(Combine{Combine::Kind::equal}, {node.input(0), node.input(0)});
  node.define(Math{Math::Kind::negation}, {is_number});
}

void is_infinite(Translation& node) {
  const bool positive = node.attributes().get("detect_positive", true);
  const bool negative = node.attributes().get("detect_negative", true);
  ValueId x = node.input(0);
  if (is_float8(node.type(x))) x = node.add(Dequantize{}, {x, node.number(1, DType::f32)});
  const float wanted = positive ? HUGE_VALF : negative ? -HUGE_VALF : NAN;
  if (positive && negative) x = node.add(Math{Math::Kind::abs}, {x});
  node.define(Combine{Combine::Kind::equal}, {x, node.number(wanted, node.type(x))});
}

void bitwise_not(Translation& node) {
  const float ones = node.type(node.input(0)) == DType::u8 ? 255 : -1;
  node.define(Sub{}, {number(node, ones), node.input(0)});
}

void shrink(Translation& node) {
  const ValueId x = node.add(Cast{DType::f32}, {node.input(0)});
  const float bound = node.attributes().get("lambd", 0.5F);
  const ValueId bias = node.number(node.attributes().get("bias", 0.0F), DType::f32);
  const auto beyond = [&](Combine::Kind side, float limit, const Op& shift, ValueId otherwise) {
    return node.add(Where{}, {node.add(Combine{side}, {x, node.number(limit, DType::f32)}),
                              node.add(shift, {x, bias}), otherwise});
  };
  const ValueId above = beyond(Combine::Kind::greater, bound, Sub{}, node.number(0, DType::f32));
  node.define(Cast{node.type(node.input(0))}, {beyond(Combine::Kind::less, -bound, Add{}, above)});
}

/// From 0 up to the extent of an axis.
ValueId numbers_along(Translation& node, ValueId x, std::int64_t axis) {
  const ValueId extent = node.add(Gather{}, {node.add(ShapeOf{}, {x}), node.integers({axis})});
  return node.add(Range{}, {node.integers({0}), extent, node.integers({1})});
}

void eye_like(Translation& node) {
  const ValueId x = node.input(0);
  const ValueId shift = node.integers({node.attributes().get<std::int64_t>("k", 0)});
  const ValueId rows = node.add(Add{}, {numbers_along(node, x, 0), shift});
  const ValueId is_diagonal =
      node.add(Combine{Combine::Kind::equal},
               {node.add(Unsqueeze{}, {rows, node.integers({1})}), numbers_along(node, x, 1)});
  node.define(Cast{node.attributes().get("dtype", node.type(x))}, {is_diagonal});
}

void hardmax(Translation& node) {
  const bool flattens = node.opset() < 13;
  auto axis = node.attributes().get<std::int64_t>("axis", flattens ? 1 : -1);
  ValueId x = node.input(0);
  if (flattens) x = node.add(Flatten{std::exchange(axis, -1)}, {x});
  const ValueId is_best = node.add(Combine{Combine::Kind::equal},
                                   {node.add(ArgExtreme{.axis = axis}, {x}),
                                    node.along_axis(numbers_along(node, x, axis), x, axis)});
  node.define(Reshape{},
              {node.add(Cast{node.type(x)}, {is_best}), node.add(ShapeOf{}, {node.input(0)})});
}

void lp_normalization(Translation& node) {
  node.attributes().only("p", {1, 2});
  const bool is_l1 = node.attributes().get<std::int64_t>("p", 2) == 1;
  const ValueId x = node.add(Cast{DType::f32}, {node.input(0)});
  const ValueId norm =
      node.add(Reduce{is_l1 ? Reduce::Kind::l1 : Reduce::Kind::l2},
               {x, node.integers({node.attributes().get<std::int64_t>("axis", -1)})});
  const ValueId is_zero =
      node.add(Combine{Combine::Kind::equal}, {norm, node.number(0, DType::f32)});
  const ValueId divisor = node.add(Where{}, {is_zero, node.number(1, DType::f32), norm});
  node.define(Cast{node.type(node.input(0))}, {node.add(Div{}, {x, divisor})});
}

void mean_variance_normalization(Translation& node) {
  const ValueId x = node.add(Cast{DType::f32}, {node.input(0)});
  const ValueId axes =
      node.integers(node.attributes().get("axes", std::vector<std::int64_t>{0, 2, 3}));
  const auto mean_of = [&](ValueId y) { return node.add(Reduce{Reduce::Kind::mean}, {y, axes}); };
  const ValueId centred = node.add(Sub{}, {x, mean_of(x)});
  const ValueId deviation =
      node.add(Math{Math::Kind::sqrt}, {mean_of(node.add(Mul{}, {centred, centred}))});
  const ValueId epsilon = node.number(node.attributes().get("epsilon", 1e-9F), DType::f32);
  node.define(Cast{node.type(node.input(0))},
              {node.add(Div{}, {centred, node.add(Add{}, {deviation, epsilon})})});
}

/// Applies `op` to the first `count` inputs, from the left.
ValueId fold_inputs(Translation& node, const Op& op, std::size_t count) {
  ValueId result = node.input(0);
  for (std::size_t i = 1; i < count; ++i) result = node.add(op, {result, node.input(i)});
  return result;
}

void variadic(Translation& node, const Op& op) {
  const std::size_t count = node.input_count();
  if (count < 2)
    node.define(Identity{}, {node.input(0)});
  else
    node.define(op, {fold_inputs(node, op, count - 1), node.input(count - 1)});
}

void sum(Translation& node) { variadic(node, Add{}); }
void minimum(Translation& node) { variadic(node, Combine{Combine::Kind::min}); }
void maximum(Translation& node) { variadic(node, Combine{Combine::Kind::max}); }

void mean(Translation& node) {
  const std::size_t count = node.input_count();
  node.define(Div{}, {fold_inputs(node, Add{}, count), number(node, static_cast<float>(count))});
}

/// To and from FP8 it is a Q or DQ with the scale 1.
void cast_to(Translation& node, DType type) {
  const bool saturate = node.attributes().get("saturate", true);
  node.attributes().ignore("round_mode");
  if (type == DType::f64 && node.source().narrows_doubles) type = DType::f32;
  ValueId x = node.input(0);
  if (is_float8(node.type(x)) && node.type(x) == type) {
    node.define(Identity{}, {x});
    return;
  }
  if (is_float8(node.type(x))) x = node.add(Dequantize{}, {x, node.number(1, DType::f32)});
  if (!is_float8(type)) {
    node.define(Cast{type}, {x});
    return;
  }
  if (!is_half_or_single(node.type(x))) x = node.add(Cast{DType::f32}, {x});
  node.define(Quantize{.output_type = type, .saturate = saturate},
              {x, node.number(1, node.type(x))});
}

void cast(Translation& node) { cast_to(node, read_attributes<Cast>(node.attributes()).to); }
void cast_like(Translation& node) { cast_to(node, node.type(node.input(1))); }

void size(Translation& node) {
  node.define(Reduce{.kind = Reduce::Kind::product, .keep_dims = false},
              {node.add(Concat{}, {node.integers({1}), node.add(ShapeOf{}, {node.input(0)})})});
}

void constant_of_shape(Translation& node) {
  Tensor value(DType::f32, {});
  if (const auto* attribute = node.attributes().find("value", proto::AttributeProto::TENSOR)) {
    proto::TensorProto copy = attribute->t();
    value = take_tensor(copy, [](const ExternalTensor&) -> Tensor {
      unsupported("its value is external data; expected one number");
    });
  }
  if (value.size() != 1) unsupported("its value has {} elements; expected one", value.size());
  node.define(Expand{}, {node.constant(value.reshaped({})), node.input(0)});
}

void split(Translation& node) {
  node.attributes().old_input("split");
  node.attributes().only("num_outputs", {static_cast<std::int64_t>(node.output_count())});
  Split op = read_attributes<Split>(node.attributes());
  op.parts = static_cast<std::int64_t>(node.output_count());
  const std::vector<ValueId> inputs = node.inputs_for(op);
  for (op.part = 0; op.part < op.parts; ++op.part)
    if (node.needs(op.part)) node.define(op, inputs, op.part);
}

void top_k(Translation& node) {
  TopK op = read_attributes<TopK>(node.attributes());
  if (node.needs(0)) node.define(op, node.inputs_for(op));
  op.gives_indices = true;
  if (node.needs(1)) node.define(op, node.inputs_for(op), 1);
}

template <Softmax::Kind kKind>
void softmax(Translation& node) {
  auto [op, inputs] = softmax_steps(node, kKind, node.input(0), node.opset());
  node.define(std::move(op), std::move(inputs));
}

void layer_normalization(Translation& node) {
  const auto op = read_attributes<Normalize>(node.attributes());
  node.define(op, node.inputs_for(op));
  define_statistics(node, op, node.input(0));
}

void group_normalization(Translation& node) {
  const Normalize op = read_attributes(node.attributes(), Normalize{Normalize::Kind::group});
  if (node.opset() >= 21) {
    node.define(op, node.inputs_for(op));
    return;
  }
  // Until then it had one gamma and one beta for each group.
  const ValueId groups = node.add(Reshape{}, {node.input(0), node.integers({0, op.groups, -1})});
  const ValueId normalized = node.add(Normalize{Normalize::Kind::instance, op.epsilon},
                                      {groups, node.input(1), node.input(2)});
  node.define(Reshape{}, {normalized, node.add(ShapeOf{}, {node.input(0)})});
}

/// Its sum over neighbouring channels is a pool, once the channels are a spatial axis.
void local_response_normalization(Translation& node) {
  AttributeReader& attributes = node.attributes();
  attributes.require("size");
  const auto size = attributes.get<std::int64_t>("size", 1);
  if (size < 1) unsupported("size is {}; expected at least 1", size);
  const auto setting = [&](std::string_view name, float otherwise) {
    return node.number(attributes.get(name, otherwise), DType::f32);
  };
  const ValueId x = node.add(Cast{DType::f32}, {node.input(0)});  // Squares overflow halves.
  ValueId y = node.add(Unsqueeze{}, {node.add(Mul{}, {x, x}), node.integers({1})});
  y = node.add(Reshape{}, {y, node.integers({0, 0, 0, -1})});
  y = node.add(AveragePool{{.kernel = {size, 1}, .pads = {(size - 1) / 2, 0, size / 2, 0}}, true},
               {y});
  y = node.add(Reshape{}, {y, node.add(ShapeOf{}, {x})});
  y = node.add(Mul{}, {y, setting("alpha", 1e-4F)});
  y = node.add(Add{}, {y, setting("bias", 1)});
  y = node.add(Div{}, {x, node.add(Pow{}, {y, setting("beta", 0.75F)})});
  node.define(Cast{node.type(node.input(0))}, {y});
}

}  // namespace

std::pair<Op, std::vector<ValueId>> softmax_steps(Translation& node, Softmax::Kind kind, ValueId x,
                                                  std::int64_t opset) {
  const auto axis = node.attributes().get<std::int64_t>("axis", opset < 13 ? 1 : -1);
  if (opset >= 13 || axis == -1) return {Softmax{kind, axis}, {x}};
  const ValueId rows = node.add(Softmax{kind}, {node.add(Flatten{axis}, {x})});
  return {Reshape{}, {rows, node.add(ShapeOf{}, {x})}};
}

void define_statistics(Translation& node, const Normalize& op, ValueId input) {
  if (!node.needs(1) && !node.needs(2)) return;

  const ValueId x = node.add(Cast{DType::f32}, {input});
  const ValueId end =
      op.axis < 0 ? node.integers({0}) : node.add(ShapeOf{}, {node.add(ShapeOf{}, {x})});
  const ValueId axes = node.add(Range{}, {node.integers({op.axis}), end, node.integers({1})});
  const auto mean_of = [&](ValueId value) {
    return node.add(Reduce{Reduce::Kind::mean}, {value, axes});
  };
  const Cast stashed{node.attributes().get("stash_type", DType::f32)};
  const ValueId mean = mean_of(x);
  if (node.needs(1)) node.define(stashed, {mean}, 1);
  if (!node.needs(2)) return;
  const ValueId centred = node.add(Sub{}, {x, mean});
  const ValueId variance = mean_of(node.add(Mul{}, {centred, centred}));
  const ValueId deviation = node.add(
      Math{Math::Kind::sqrt}, {node.add(Add{}, {variance, node.number(op.epsilon, DType::f32)})});
  node.define(stashed, {node.add(Div{}, {node.number(1, DType::f32), deviation})}, 2);
}

Translator find_composition(const proto::NodeProto& node) {
  static const std::map<std::string_view, Translator> kTranslators{
      {"BitwiseNot", bitwise_not},
      {"Cast", cast},
      {"CastLike", cast_like},
      {"Celu", celu},
      {"Clip", clip},
      {"ConstantOfShape", constant_of_shape},
      {"Dropout", dropout},
      {"Elu", elu},
      {"EyeLike", eye_like},
      {"GroupNormalization", group_normalization},
      {"Hardmax", hardmax},
      {"IsInf", is_infinite},
      {"IsNaN", is_nan},
      {"LRN", local_response_normalization},
      {"LayerNormalization", layer_normalization},
      {"LogSoftmax", softmax<Softmax::Kind::log>},
      {"LpNormalization", lp_normalization},
      {"Max", maximum},
      {"Mean", mean},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"Min", minimum},
      {"Neg", negate},
      {"Reciprocal", reciprocal},
      {"Selu", selu},
      {"Shrink", shrink},
      {"Size", size},
      {"Softmax", softmax<Softmax::Kind::plain>},
      {"Softsign", softsign},
      {"Split", split},
      {"Sum", sum},
      {"ThresholdedRelu", thresholded_relu},
      {"TopK", top_k},
  };
  if (!is_standard_domain(node.domain())) return nullptr;
  const auto found = kTranslators.find(node.op_type());
  if (found != kTranslators.end()) return found->second;
  const Translator pool = find_pool(node);
  return pool ? pool : find_product(node);
}

}  // namespace qfuse::onnx
