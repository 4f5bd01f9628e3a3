#include <cmath>
#include <map>
#include <string_view>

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
  if (const std::optional<ValueId> training = node.optional_input(2)) {
    const Tensor* flag = node.graph().constant(*training);
    if (!flag || *flag != Tensor(DType::boolean, flag->shape()))
      unsupported("it may be in training mode; export the model in evaluation mode");
  }
  node.define(Identity{}, {node.input(0)});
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

void cast_like(Translation& node) {
  node.attributes().ignore("saturate");
  node.attributes().ignore("round_mode");
  node.define(Cast{node.type(node.input(1))}, {node.input(0)});
}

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

void matrix_product(Translation& node) {
  const bool has_weights = !node.graph().is_run_time(node.input(1));
  node.define(has_weights ? Op(MatMul{}) : Op(MatrixProduct{}), node.inputs_for(MatMul{}));
}

void gemm(Translation& node) {
  const Gemm op = read_attributes<Gemm>(node.attributes());
  const std::optional<ValueId> c = node.optional_input(2);
  const bool has_weights = !node.graph().is_run_time(node.input(1));
  if (has_weights && !(c && node.graph().is_run_time(*c))) {
    node.define(op, node.inputs_for(op));
    return;
  }
  const auto side = [&](std::size_t input, bool transposed) {
    return transposed ? node.add(Transpose{}, {node.input(input)}) : node.input(input);
  };
  const ValueId product = node.add(has_weights ? Op(MatMul{}) : Op(MatrixProduct{}),
                                   {side(0, op.transpose_a), side(1, op.transpose_b)});
  const std::vector scaled{product, number(node, op.alpha)};
  if (c)
    node.define(Add{}, {node.add(Mul{}, scaled), node.add(Mul{}, {*c, number(node, op.beta)})});
  else
    node.define(Mul{}, scaled);
}

}  // namespace

std::pair<Op, std::vector<ValueId>> softmax_steps(Translation& node, Softmax::Kind kind, ValueId x,
                                                  std::int64_t opset) {
  const auto axis = node.attributes().get<std::int64_t>("axis", opset < 13 ? 1 : -1);
  if (opset >= 13 || axis == -1) return {Softmax{kind, axis}, {x}};
  const ValueId rows = node.add(Softmax{kind}, {node.add(Flatten{axis}, {x})});
  return {Reshape{}, {rows, node.add(ShapeOf{}, {x})}};
}

Translator find_composition(const proto::NodeProto& node) {
  static const std::map<std::string_view, Translator> kTranslators{
      {"CastLike", cast_like},
      {"Celu", celu},
      {"Clip", clip},
      {"ConstantOfShape", constant_of_shape},
      {"Dropout", dropout},
      {"Elu", elu},
      {"Gemm", gemm},
      {"GroupNormalization", group_normalization},
      {"IsNaN", is_nan},
      {"LRN", local_response_normalization},
      {"LogSoftmax", softmax<Softmax::Kind::log>},
      {"MatMul", matrix_product},
      {"Max", maximum},
      {"Mean", mean},
      {"Min", minimum},
      {"Neg", negate},
      {"Reciprocal", reciprocal},
      {"Selu", selu},
      {"Size", size},
      {"Softmax", softmax<Softmax::Kind::plain>},
      {"Softsign", softsign},
      {"Split", split},
      {"Sum", sum},
      {"ThresholdedRelu", thresholded_relu},
      {"TopK", top_k},
  };
  const auto found = kTranslators.find(node.op_type());
  return is_standard_domain(node.domain()) && found != kTranslators.end() ? found->second : nullptr;
}

}  // namespace qfuse::onnx
