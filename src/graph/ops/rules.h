#pragma once

#include <initializer_list>
#include <string>
#include <variant>

#include "graph/infer.h"
#include "graph/reference/reference.h"

// What the definitions of the operators share.

namespace qfuse::graph {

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

bool is_one_of(DType type, Types types);

// These throw Error for another type, and else return it.
DType expect(const Value& value, Types types);
DType common_type(const Operands& inputs);
DType common_type(const Operands& inputs, Types types);
DType common_float_type(const Operands& inputs);
/// The type of input 0. All the others must be indices.
DType with_indices(const Operands& inputs);

void expect_if_given(const Operands& inputs, std::size_t number, Types types);
void expect_rank(const Value& value, std::size_t rank);
void expect_shape(const Value& value, const Shape& shape);
void expect_one_element(const Value& value);

/// "'x' (8x3)".
std::string shown(const Value& value);

Shape::const_iterator position(const Shape& shape, std::int64_t axis);
Shape windowed(std::int64_t batch, std::int64_t channels, const Window& window);

/// Whether that is the first axis of input 0.
bool is_batch(const Operands& inputs, std::int64_t axis);

/// The inputs of a node that is evaluated, and the type and shape of its result, which is not
/// empty.
struct Call {
  const Operands& in;
  DType type;
  const Shape& shape;

  const Tensor& tensor(std::size_t input) const;
  Tensor floats(std::size_t input) const;
  /// Broadcast to the result.
  Tensor spread(std::size_t input) const;
  double number(std::size_t input) const;
};

/// The definition that the Unary operators share.
struct ActivationRules {
  Op op;

  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// That of the Binary ones, whose sides broadcast both ways.
struct ArithmeticRules {
  Op op;

  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// Calls `use` with the operator's own definition, or else with the one that it shares.
auto with_rules(const Op& op, auto use) {
  return std::visit(
      [&]<class Kind>(const Kind& kind) {
        constexpr bool kHasOwn = requires { &Kind::infer_type; };
        if constexpr (Unary<Kind> && !kHasOwn)
          return use(ActivationRules{op});
        else if constexpr (Binary<Kind> && !kHasOwn)
          return use(ArithmeticRules{op});
        else
          return use(kind);
      },
      op);
}

}  // namespace qfuse::graph
