#include <algorithm>
#include <cmath>
#include <map>
#include <string_view>

#include "core/elements.h"
#include "onnx/operators.h"
#include "onnx/translation.h"

// The forms that operators had from opset 7 to 10.

namespace qfuse::onnx {
namespace {

using namespace graph;
using List = std::vector<std::int64_t>;

ValueId floats(Translation& node, const std::vector<float>& values, DType type = DType::f32) {
  return node.constant(from_floats(type, {std::ssize(values)}, values));
}

void old_clip(Translation& node) {
  const auto bound = [&](std::string_view name, float otherwise) {
    return node.number(node.attributes().get(name, otherwise), node.type(node.input(0)));
  };
  node.define(Clip{}, {node.input(0), bound("min", -HUGE_VALF), bound("max", HUGE_VALF)});
}

void old_pad(Translation& node) {
  AttributeReader& attributes = node.attributes();
  node.define(read_attributes<Pad>(attributes),
              {node.input(0), node.integers(attributes.required<List>("pads")),
               node.number(attributes.get("value", 0.0F), node.type(node.input(0)))});
}

void old_slice(Translation& node) {
  AttributeReader& attributes = node.attributes();
  std::vector inputs{node.input(0), node.integers(attributes.required<List>("starts")),
                     node.integers(attributes.required<List>("ends"))};
  if (const List axes = attributes.get("axes", List{}); !axes.empty())
    inputs.push_back(node.integers(axes));
  node.define(Slice{}, inputs);
}

void old_top_k(Translation& node) {
  TopK op = read_attributes<TopK>(node.attributes());
  const std::vector inputs{node.input(0),
                           node.integers({node.attributes().required<std::int64_t>("k")})};
  if (node.needs(0)) node.define(op, inputs);
  op.gives_indices = true;
  if (node.needs(1)) node.define(op, inputs, 1);
}

/// Also the first Resize. Its nearest pixel is the one before where an axis grows, and the one
/// after where it shrinks.
void upsample(Translation& node) {
  Resize op{.coordinates = Resize::Coordinates::asymmetric, .rounding = Resize::Rounding::floor};
  const std::string mode = node.attributes().get<std::string>("mode", "nearest");
  if (mode != "nearest" && mode != "linear" && mode != "bilinear")
    unsupported("mode is '{}'; expected nearest or linear", mode);
  if (mode != "nearest") op.mode = Resize::Mode::linear;
  ValueId x = node.input(0);
  ValueId scales = node.opset() >= 9
                       ? node.input(1)
                       : floats(node, node.attributes().required<std::vector<float>>("scales"));

  const Tensor* known = node.graph().constant(scales);
  const bool may_shrink =
      known ? std::ranges::any_of(to_floats(*known), [](float s) { return s < 1; })
            : has_type(node.node(), "Resize");
  if (mode == "nearest" && may_shrink) {
    const ValueId one = node.number(1, DType::f32);
    Resize shrinking = op;
    shrinking.rounding = Resize::Rounding::ceil;
    x = node.add(shrinking,
                 {x, node.constant({}), node.add(Combine{Combine::Kind::min}, {scales, one})});
    scales = node.add(Combine{Combine::Kind::max}, {scales, one});
  }
  node.define(op, {x, node.constant({}), scales});
}

/// Without `spatial`, each position of each channel has its own statistics.
void old_batch_normalization(Translation& node) {
  const BatchNorm op = read_attributes<BatchNorm>(node.attributes());
  std::vector<ValueId> inputs = node.inputs_for(op);
  if (node.attributes().get("spatial", true)) {
    node.define(op, inputs);
    return;
  }
  for (ValueId& input : inputs)
    input = node.add(Reshape{},
                     {input, node.integers(&input == inputs.data() ? List{0, -1} : List{-1})});
  node.define(Reshape{}, {node.add(op, inputs), node.add(ShapeOf{}, {node.input(0)})});
}

void image_scaler(Translation& node) {
  const ValueId x = node.input(0);
  const ValueId bias = floats(node, node.attributes().get("bias", std::vector{0.0F}), node.type(x));
  const ValueId scaled =
      node.add(Mul{}, {x, node.number(node.attributes().get("scale", 1.0F), node.type(x))});
  node.define(Add{}, {scaled, node.add(Reshape{}, {bias, node.integers({-1, 1, 1})})});
}

}  // namespace

Translator find_old_operator(const proto::NodeProto& node, std::int64_t opset) {
  struct Form {
    std::int64_t last_opset;
    Translator translate;
  };
  static const std::map<std::string_view, Form> kForms{
      {"BatchNormalization", {8, old_batch_normalization}},
      {"Clip", {10, old_clip}},
      {"ImageScaler", {9, image_scaler}},
      {"Pad", {10, old_pad}},
      {"Resize", {10, upsample}},
      {"Slice", {9, old_slice}},
      {"TopK", {9, old_top_k}},
      {"Upsample", {kNewestOpset, upsample}},
  };
  const auto found = kForms.find(node.op_type());
  const bool applies = is_standard_domain(node.domain()) && found != kForms.end() &&
                       opset <= found->second.last_opset;
  return applies ? found->second.translate : nullptr;
}

}  // namespace qfuse::onnx
