#include "plan/lower/functions.h"

#include "core/elements.h"
#include "core/error.h"
#include "graph/infer.h"

namespace qfuse::plan {
namespace {

/// Booleans are 0 and 1.
struct Functions {
  using OfOne = Unary::Function;
  using OfTwo = Binary::Function;

  const std::vector<Formula>& sides;
  DType result_type;
  EpilogueBuilder& epilogue;

  Formula operator()(const auto&) const { bug("the operator is no plain function"); }

  Formula operator()(const graph::Where&) const {
    return epilogue.select(sides[0], sides[1], sides[2]);
  }

  Formula operator()(const graph::Cast& cast) const {
    if (cast.to == DType::boolean) return negated(negated(sides[0]));
    return is_half(cast.to) ? epilogue.round_to_half(sides[0], cast.to) : typed(sides[0]);
  }

  Formula operator()(const graph::Math& op) const {
    using Kind = graph::Math::Kind;
    const auto of = [&](OfOne function) { return epilogue.unary(sides[0], function); };
    switch (op.kind) {
      case Kind::abs: return typed(of(OfOne::magnitude));
      case Kind::exp: return of(OfOne::exp);
      case Kind::log: return of(OfOne::log);
      case Kind::sqrt: return of(OfOne::square_root);
      case Kind::floor: return of(OfOne::floor);
      case Kind::ceil: return of(OfOne::ceil);
      case Kind::round: return of(OfOne::nearest);
      case Kind::sign: return of(OfOne::sign);
      case Kind::sin: return of(OfOne::sin);
      case Kind::cos: return of(OfOne::cos);
      case Kind::tan: return of(OfOne::tan);
      case Kind::asin: return of(OfOne::asin);
      case Kind::acos: return of(OfOne::acos);
      case Kind::atan: return of(OfOne::atan);
      case Kind::sinh: return of(OfOne::sinh);
      case Kind::cosh: return of(OfOne::cosh);
      case Kind::asinh: return of(OfOne::asinh);
      case Kind::acosh: return of(OfOne::acosh);
      case Kind::atanh: return of(OfOne::atanh);
      case Kind::expm1: return of(OfOne::expm1);
      case Kind::log1p: return of(OfOne::log1p);
      case Kind::negation: return negated(sides[0]);
    }
    bug("unknown function of one element");
  }

  Formula operator()(const graph::Combine& op) const {
    using Kind = graph::Combine::Kind;
    const auto of = [&](OfTwo function) { return epilogue.binary(sides[0], sides[1], function); };
    switch (op.kind) {
      case Kind::min:
      case Kind::both: return of(OfTwo::minimum);
      case Kind::max:
      case Kind::either: return of(OfTwo::maximum);
      case Kind::pow: return typed(of(OfTwo::power));
      case Kind::fmod: return typed(of(OfTwo::remainder));
      case Kind::mod: return typed(with_sign_of_divisor(of(OfTwo::remainder), sides[1]));
      case Kind::equal: return of(OfTwo::equal);
      case Kind::only_one: return negated(of(OfTwo::equal));
      case Kind::less: return of(OfTwo::less);
      case Kind::less_or_equal: return of(OfTwo::less_or_equal);
      case Kind::greater: return epilogue.binary(sides[1], sides[0], OfTwo::less);
      case Kind::greater_or_equal: return epilogue.binary(sides[1], sides[0], OfTwo::less_or_equal);
    }
    bug("unknown function of two elements");
  }

  Formula negated(const Formula& x) const {
    return epilogue.binary(x, epilogue.constant({0}), OfTwo::equal);
  }

  Formula typed(const Formula& x) const {
    return graph::is_float(result_type) ? x : epilogue.to_integer(x, result_type);
  }

  Formula with_sign_of_divisor(const Formula& rest, const Formula& divisor) const {
    const Formula product = epilogue.multiply(rest, epilogue.unary(divisor, OfOne::sign));
    const Formula differs = epilogue.binary(product, epilogue.constant({0}), OfTwo::less);
    return epilogue.select(differs, epilogue.add(rest, divisor), rest);
  }
};

}  // namespace

Formula apply_function(const graph::Graph& graph, graph::NodeId node,
                       const std::vector<Formula>& sides, EpilogueBuilder& epilogue) {
  return std::visit(Functions{sides, graph.type(graph.output(node)), epilogue},
                    graph.node(node).op);
}

}  // namespace qfuse::plan
