#include "onnx/operators.h"
#include "onnx/translation.h"

// Gemm and MatMul, whose form depends on which of their inputs are constants.

namespace qfuse::onnx {
namespace {

using namespace graph;

constexpr std::int64_t kOpsetOfGemmInAnyRank = 29;

bool has_constant_weights(const Translation& node) {
  return !node.graph().is_run_time(node.input(1));
}

Op plain_product(const Translation& node) {
  return has_constant_weights(node) ? Op(MatMul{}) : Op(MatrixProduct{});
}

void mat_mul(Translation& node) { node.define(plain_product(node), node.inputs_for(MatMul{})); }

ValueId scaled(Translation& node, ValueId x, float factor) {
  return node.add(Mul{}, {x, node.number(factor, node.type(x))});
}

using Step = std::pair<Op, std::vector<ValueId>>;

Step gemm_in_any_rank(Translation& node, Gemm op, std::optional<ValueId> c) {
  const ValueId a =
      std::exchange(op.transpose_a, false) ? swap_last_axes(node, node.input(0)) : node.input(0);
  // Only one number for each column means the same once the rows are flattened.
  const Tensor* stored = c ? node.graph().constant(*c) : nullptr;
  const bool c_is_bias = stored && stored->shape().size() <= 1;
  auto [last, inputs] =
      gemm_steps(node, op, node.add(Flatten{-1}, {a}), c_is_bias ? c : std::nullopt);
  const ValueId rows = node.add(std::move(last), std::move(inputs));
  const ValueId shape = node.add(
      Concat{}, {node.add(ShapeOf{.end = -1}, {a}), node.add(ShapeOf{.start = 1}, {rows})});
  const Reshape reshape{.allow_zero = true};
  if (!c || c_is_bias) return {reshape, {rows, shape}};
  return {Add{}, {node.add(reshape, {rows, shape}), scaled(node, *c, op.beta)}};
}

void gemm(Translation& node) {
  const Gemm op = read_attributes<Gemm>(node.attributes());
  if (node.input_count() > 3)
    unsupported("it has {} inputs; expected at most 3", node.input_count());
  const std::optional<ValueId> c = op.beta == 0 ? std::nullopt : node.optional_input(2);
  auto [last, inputs] = node.opset() >= kOpsetOfGemmInAnyRank
                            ? gemm_in_any_rank(node, op, c)
                            : gemm_steps(node, op, node.input(0), c);
  node.define(std::move(last), std::move(inputs));
}

}  // namespace

Step gemm_steps(Translation& node, const Gemm& op, ValueId a, std::optional<ValueId> c) {
  if (has_constant_weights(node) && !(c && node.graph().is_run_time(*c)))
    return {op, c ? std::vector{a, node.input(1), *c} : std::vector{a, node.input(1)}};
  const auto side = [&](ValueId matrix, bool transposed) {
    return transposed ? node.add(Transpose{{1, 0}}, {matrix}) : matrix;
  };
  const ValueId product =
      node.add(plain_product(node), {side(a, op.transpose_a), side(node.input(1), op.transpose_b)});
  if (!c) return {Mul{}, {product, node.number(op.alpha, node.type(product))}};
  return {Add{}, {scaled(node, product, op.alpha), scaled(node, *c, op.beta)}};
}

ValueId swap_last_axes(Translation& node, ValueId x) {
  const auto list = [&](std::int64_t number) { return node.integers({number}); };
  const Reshape reshape{.allow_zero = true};
  const ValueId last = node.add(ShapeOf{.start = -2}, {x});
  const ValueId extents = node.add(Concat{}, {list(-1), last, list(1)});
  const ValueId stack = node.add(reshape, {x, node.add(Slice{}, {extents, list(0), list(3)})});
  const ValueId swapped = node.add(Slice{}, {last, list(-1), list(-3), list(0), list(-1)});
  return node.add(reshape, {node.add(Transpose{{0, 2, 1}}, {stack}),
                            node.add(Concat{}, {node.add(ShapeOf{.end = -2}, {x}), swapped})});
}

Translator find_product(const proto::NodeProto& node) {
  if (has_type(node, "MatMul")) return mat_mul;
  return has_type(node, "Gemm") ? gemm : nullptr;
}

}  // namespace qfuse::onnx
