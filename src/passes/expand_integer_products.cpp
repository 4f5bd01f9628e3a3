#include "passes/expand_integer_products.h"

#include <algorithm>
#include <cstdlib>

#include "graph/infer.h"
#include "graph/interpreter.h"
#include "graph/patch.h"
#include "passes/builders.h"

namespace qfuse::passes {

using namespace graph;

namespace {

constexpr std::int64_t kWidestCodeDistance = 255;
/// What the magnitudes of a filter's weights may add up to, for FP32 to hold each of its sums.
constexpr std::int64_t kExactWeightBudget = (1 << 24) / kWidestCodeDistance;

Tensor tensor_of_ones(DType type, const Shape& shape) {
  return evaluate(Cast{type},
                  {evaluate(Math{Math::Kind::negation}, {Tensor(DType::boolean, shape)})});
}

class ProductExpansion {
 public:
  ProductExpansion(const Graph& graph, NodeId id, Patch& patch)
      : graph_(graph),
        id_(id),
        patch_(patch),
        op_(graph.op<IntegerProduct>(id)),
        operands_(operands_of(graph, graph.node(id).inputs)),
        is_conv_(op_.kind == IntegerProduct::Kind::conv),
        has_weights_(is_fixed(1) && is_fixed(3) && (is_conv_ || operands_[1].shape.size() == 2)) {}

  /// The result as i32, or as f32 with one rounding more.
  ValueId result_as(DType type) {
    // The product stays on codes if the zero point is taken off afterwards.
    const bool subtracts_later = has_weights_ && !is_fixed(2) && zero_shape(0).empty();
    const ValueId x = subtracts_later ? plain(input(0)) : centred(0, input(0));
    std::optional<ValueId> sums;
    for (ValueId part : partial_sums(x, type == DType::i32)) {
      if (type != DType::f32) part = add(Cast{type}, {part});
      sums = sums ? add(Add{}, {*sums, part}) : part;
    }
    if (!subtracts_later) return *sums;
    const ValueId units = add_reshape(patch_, id_, add(Cast{type}, {input(2)}), {});
    const ValueId per_unit = patch_.add_constant(evaluate(Cast{type}, {sums_of_ones()}));
    // Spread over the sums, the units are multiplied in the product's own layer.
    const ValueId zeros = add(Mul{}, {*sums, patch_.add_constant(Tensor(type, {}))});
    const ValueId spread = type == DType::f32 ? add(Add{}, {zeros, units}) : units;
    return add(Sub{}, {*sums, add(Mul{}, {per_unit, spread})});
  }

 private:
  ValueId input(std::size_t number) const { return graph_.input(id_, number); }
  ValueId add(Op op, std::vector<ValueId> inputs) {
    return patch_.add(id_, std::move(op), std::move(inputs));
  }

  bool is_fixed(std::size_t number) const {
    return !is_given(operands_, number) || !operands_[number].run_time;
  }

  Tensor elements(std::size_t number) const {
    const std::string& name = operands_[number].name;
    return interpret_from(graph_, {}, {name}).at(name);
  }

  Shape zero_shape(std::size_t side) const {
    return is_given(operands_, side + 2) ? zero_point_shape(op_, operands_, side) : Shape{};
  }

  Tensor zero_points(std::size_t side) const {
    if (!is_given(operands_, side + 2)) return {operands_[side].type, {}};
    return elements(side + 2).reshaped(zero_shape(side));
  }

  ValueId plain(ValueId codes) {
    return add(Dequantize{}, {codes, patch_.add_constant(tensor_of_ones(DType::f32, {}))});
  }

  /// Codes that lie as those of `side` do, less its zero points, as floats.
  ValueId centred(std::size_t side, ValueId codes) {
    const Shape shape = zero_shape(side);
    const std::int64_t count = element_count(shape);
    if (!is_fixed(side + 2) || (count > 1 && count != shape.front()))
      return add(Sub{},
                 {plain(codes), add_reshape(patch_, id_, add(Cast{}, {input(side + 2)}), shape)});
    const Shape list = count > 1 ? Shape{count} : Shape{};
    return add(Dequantize{count > 1 ? -std::ssize(shape) : 1},
               {codes, patch_.add_constant(tensor_of_ones(DType::f32, list)),
                patch_.add_constant(zero_points(side).reshaped(list))});
  }

  std::vector<ValueId> partial_sums(ValueId x, bool must_be_exact) {
    std::vector<ValueId> parts;
    if (has_weights_) {
      for (const Tensor& weights : must_be_exact ? exact_shares() : std::vector{elements(1)})
        parts.push_back(add(is_conv_ ? Op(op_.conv) : Op(MatMul{}),
                            {x, centred(1, patch_.add_constant(weights))}));
      return parts;
    }
    const ValueId columns = centred(1, input(1));
    const std::int64_t terms = operands_[0].shape.back();
    const std::int64_t run = kExactWeightBudget / kWidestCodeDistance;
    if (!must_be_exact || terms <= run) return {add(MatrixProduct{}, {x, columns})};
    for (std::int64_t first = 0; first < terms; first += run) {
      const auto cut = [&](ValueId side, std::int64_t axis) {
        return add(Slice{}, {side, add_integers(patch_, {first}),
                             add_integers(patch_, {first + run}), add_integers(patch_, {axis})});
      };
      parts.push_back(add(MatrixProduct{},
                          {cut(x, -1), cut(columns, operands_[1].shape.size() > 1 ? -2 : -1)}));
    }
    return parts;
  }

  /// Each has some of every filter's weights, within the budget, and zero points for the others.
  std::vector<Tensor> exact_shares() const {
    const Tensor weights = elements(1);
    const Shape& shape = weights.shape();
    const auto blank = [&] {
      const Tensor spread = evaluate(Expand{}, {zero_points(1), integers(shape)});
      Tensor copy(spread.type(), shape);
      std::ranges::copy(spread.bytes(), copy.bytes().begin());
      return copy;
    };
    std::vector<Tensor> shares{blank()};
    const std::vector<std::int64_t> codes = integers_of(weights);
    const std::vector<std::int64_t> zeros = integers_of(shares.front());
    const std::int64_t filters = is_conv_ ? shape.front() : shape.back();
    std::vector<std::int64_t> spent(filters);
    std::vector<std::size_t> share_of(filters);
    for (std::int64_t i = 0; i < weights.size(); ++i) {
      const std::int64_t filter = is_conv_ ? i / (weights.size() / filters) : i % filters;
      const std::int64_t magnitude = std::abs(codes[i] - zeros[i]);
      spent[filter] += magnitude;
      if (spent[filter] > kExactWeightBudget) {
        spent[filter] = magnitude;
        if (++share_of[filter] == shares.size()) shares.push_back(blank());
      }
      shares[share_of[filter]].bytes()[i] = weights.bytes()[i];
    }
    return shares;
  }

  /// What each unit of the input's zero point adds, in a shape that broadcasts to the result.
  Tensor sums_of_ones() const {
    Shape shape = operands_[0].shape;
    std::fill(shape.begin(), is_conv_ ? shape.begin() + 1 : shape.end() - 1, 1);
    const Tensor weight_zeros = is_given(operands_, 3) ? elements(3) : Tensor();
    return evaluate(op_, {tensor_of_ones(DType::u8, shape), elements(1), Tensor(), weight_zeros});
  }

  const Graph& graph_;
  NodeId id_;
  Patch& patch_;
  const IntegerProduct& op_;
  Operands operands_;
  bool is_conv_;
  bool has_weights_;
};

/// The Cast to float32 that is all that needs `value`.
std::optional<NodeId> sole_cast_to_floats(const Graph& graph, ValueId value) {
  if (graph.is_output(value) || graph.use_count(value) != 1) return std::nullopt;
  const NodeId reader = graph.uses(value).front().node;
  const auto* cast = std::get_if<Cast>(&graph.node(reader).op);
  return cast && cast->to == DType::f32 ? std::optional(reader) : std::nullopt;
}

}  // namespace

void expand_integer_products(Graph& graph, Remarks& /*remarks*/) {
  for (const NodeId id : graph.find_all<IntegerProduct>()) {
    if (!graph.is_run_time(graph.output(id))) continue;
    const std::optional<NodeId> cast = sole_cast_to_floats(graph, graph.output(id));
    const ValueId old = graph.output(cast.value_or(id));
    Patch patch(graph, "expand_integer_products");
    const ValueId result = ProductExpansion(graph, id, patch).result_as(graph.type(old));
    patch.replace(old, result);
    if (cast) {
      patch.absorb(*cast, result);
      patch.remove(*cast);
    }
    patch.remove(id);
    graph.apply(std::move(patch));
  }
}

}  // namespace qfuse::passes
