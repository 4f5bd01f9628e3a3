// Random graphs with branches, shared values, reshapes, Transposes and Q/DQ in random places.

#include <random>

#include "graph/permutation.h"
#include "passes/pipeline.h"
#include "plan/harness.h"

namespace qfuse::test {
namespace {

class RandomGraph {
 public:
  explicit RandomGraph(std::uint32_t seed) : random_(seed), b_(Seed{seed}) {
    Shape shape{between(1, 3), between(2, 7)};
    for (std::int64_t rank = between(1, 3); rank > 0; --rank) shape.push_back(between(2, 6));
    values_.push_back(b_.batched_input("x", DType::f32, shape));
    if (one_in(3)) values_.push_back(b_.batched_input("y", DType::f32, shape));
    for (std::int64_t nodes = between(1, 14); nodes > 0; --nodes) {
      const ValueId value = grow(one_in(3) ? any_value() : values_.back());
      values_.push_back(one_in(2) ? b_.qdq(name(), value, any_codes()) : value);
    }
  }

  Lowered lowered() {
    std::vector<ValueId> outputs{values_.back()};
    if (one_in(2)) outputs.push_back(any_value());
    if (one_in(3)) outputs.push_back(b_.quantize(name(), any_value(), any_codes()));

    plan::Options options{.fp16 = one_in(5)};
    std::vector<std::string_view> names = passes::pass_names();
    names.insert(names.end(), plan::fusion::kAll.begin(), plan::fusion::kAll.end());
    for (const std::string_view name : names)
      if (one_in(12)) options.disabled.emplace_back(name);
    return lower(b_, outputs, options);
  }

 private:
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(random_() % (high - low + 1));
  }
  bool one_in(std::int64_t odds) { return between(1, odds) == 1; }
  std::string name() { return "n" + std::to_string(names_++); }
  ValueId any_value() { return values_[between(0, std::ssize(values_) - 1)]; }

  /// Few scales, so that duplicates and simple ratios turn up.
  CodeOptions any_codes() {
    const float scale = std::array{0.0173F, 0.0346F, 0.0419F}[between(0, 2)];
    if (one_in(2)) return {scale};
    return {scale, static_cast<std::int32_t>(between(90, 140)), DType::u8};
  }

  ValueId grow(ValueId x) {
    const Shape shape = b_.shape(x);
    switch (between(0, 13)) {
      case 0: return b_.relu(name(), x);
      case 1: return b_.batch_norm(name(), x);
      case 2: return add_constant(x, shape);
      case 3:
      case 4: return add_other(x, shape);
      case 5: return reshape(x, shape);
      case 6: return shape.size() > 2 ? pool(x, shape.size() - 2) : x;
      case 7: return transpose(x, shape.size());
      case 8: return through_channels_last(x, shape.size());
      case 9: return gate(x);
      default: return multiply(x, shape);
    }
  }

  ValueId multiply(ValueId x, const Shape& shape) {
    const std::int64_t filters = one_in(2) ? shape[1] : between(2, 9);
    const bool bias = !one_in(3);
    const bool quantized = !one_in(4);
    if (shape.size() == 2) return b_.gemm(name(), x, {filters, bias, quantized});
    const std::size_t rank = shape.size() - 2;
    const std::int64_t kernel = one_in(2) ? 1 : 3;
    return b_.conv(name(), x,
                   {.filters = filters,
                    .kernel = Shape(rank, kernel),
                    .strides = Shape(rank, one_in(4) ? 2 : 1),
                    .pads = Shape(2 * rank, kernel / 2),
                    .groups = filters == shape[1] && one_in(3) ? filters : 1,
                    .bias = bias,
                    .quantize_weights = quantized});
  }

  ValueId pool(ValueId x, std::size_t rank) {
    const graph::WindowAttributes window{.kernel = Shape(rank, 3),
                                         .strides = Shape(rank, between(1, 2)),
                                         .pads = Shape(2 * rank, 1)};
    if (one_in(2)) return b_.max_pool(name(), x, window);
    if (one_in(2)) return b_.node(name(), graph::AveragePool{window, one_in(2)}, {x});
    return b_.node(name(), graph::GlobalAveragePool{}, {x});
  }

  ValueId add_constant(ValueId x, Shape shape) {
    for (std::int64_t& extent : shape)
      if (one_in(2)) extent = 1;
    return b_.add(name(), x, b_.random(DType::f32, shape));
  }

  ValueId add_other(ValueId x, const Shape& shape) {
    const auto broadcasts = [](std::int64_t a, std::int64_t b) {
      return a == b || a == 1 || b == 1;
    };
    ValueId other = any_value();
    while (!std::ranges::equal(shape, b_.shape(other), broadcasts))
      other = one_in(10) ? x : any_value();
    return one_in(2) ? b_.add(name(), x, other) : b_.add(name(), other, x);
  }

  ValueId gate(ValueId x) {
    const graph::Op curve = one_in(2) ? graph::Op(graph::Sigmoid{}) : graph::HardSigmoid{1.0F / 6};
    const ValueId factor = b_.node(name(), curve, {x});
    if (one_in(3)) values_.push_back(factor);
    return b_.node(name(), graph::Mul{}, {x, factor});
  }

  ValueId transpose(ValueId x, std::size_t rank) {
    graph::Permutation axes = graph::identity(rank);
    const std::int64_t first = one_in(4) ? 0 : 1;
    for (std::int64_t i = first; i < std::ssize(axes); ++i)
      std::swap(axes[i], axes[between(first, i)]);
    return b_.node(name(), graph::transpose_by(axes), {x});
  }

  ValueId through_channels_last(ValueId x, std::size_t rank) {
    const graph::Permutation back = graph::to_channels_first(rank);
    x = values_.emplace_back(b_.node(name(), graph::transpose_by(graph::inverse(back)), {x}));
    x = values_.emplace_back(one_in(2) ? add_other(x, b_.shape(x)) : add_constant(x, b_.shape(x)));
    if (one_in(2)) x = b_.qdq(name(), x, any_codes());
    return b_.node(name(), graph::transpose_by(back), {x});
  }

  ValueId reshape(ValueId x, Shape shape) {
    if (one_in(3)) return b_.node(name(), graph::Flatten{}, {x});
    if (shape.size() < 5 && one_in(2)) shape.push_back(1);
    std::swap(shape[between(0, std::ssize(shape) - 1)], shape.back());
    shape.front() = -1;
    return b_.node(name(), graph::Reshape{}, {x, b_.integers(shape)});
  }

  std::mt19937 random_;
  GraphBuilder b_;
  std::vector<ValueId> values_;
  int names_ = 0;
};

TEST(RandomGraphs, BuildAndAgreeWithTheInterpreter) {
  int dynamic = 0;
  for (std::uint32_t seed = 0; seed < 400; ++seed) {
    const Lowered lowered = RandomGraph(seed).lowered();
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + op_sequence(lowered.imported));
    EXPECT_TRUE(is_right(lowered));
    if (!lowered.plan.batch_is_dynamic) continue;
    ++dynamic;
    EXPECT_TRUE(is_right(lowered, lowered.plan.batch % 3 + 1));
  }
  EXPECT_GT(dynamic, 200);
}

}  // namespace
}  // namespace qfuse::test
