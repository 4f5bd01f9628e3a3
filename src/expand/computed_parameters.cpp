// The back ends pack weights and fold factors when an engine is built. Those that only a run knows
// take the long way here, through products of two tensors and elementwise nodes.

#include <algorithm>

#include "core/error.h"
#include "core/limits.h"
#include "expand/apply.h"
#include "expand/indices.h"
#include "expand/padding.h"
#include "expand/sizes.h"
#include "expand/terms.h"
#include "expand/windows.h"

namespace qfuse::expand {

using namespace graph;

namespace {

class Computed {
 public:
  using Result = std::optional<Term>;

  explicit Computed(const Terms& inputs) : in_(inputs), x_(inputs.front()), b_(*x_.builder) {}

  Result operator()(const auto& /*op*/) const { return std::nullopt; }

  Result operator()(const MatMul& /*op*/) const { return apply_op(MatrixProduct{}, in_); }

  Result operator()(const Gemm& op) const {
    require_rank(x_, 2);
    require_rank(in_[1], 2);
    const auto side = [](const Term& x, bool swaps) { return swaps ? transpose(x, {1, 0}) : x; };
    const auto scaled = [](const Term& x, float factor) { return factor == 1 ? x : x * factor; };
    const Term product =
        scaled(matmul(side(x_, op.transpose_a), side(in_[1], op.transpose_b)), op.alpha);
    return in_.size() > 2 ? product + scaled(in_[2], op.beta) : product;
  }

  Result operator()(const Conv& op) const { return convolution(op); }
  Result operator()(const ConvTranspose& op) const { return convolution(op); }

  Result operator()(const Clip& /*op*/) const {
    const Term above = combine(Combine::Kind::max, x_, reshape(in_[1], {}));
    return in_.size() > 2 ? combine(Combine::Kind::min, above, reshape(in_[2], {})) : above;
  }

  Result operator()(const BatchNorm& op) const {
    const auto parameter = [&](std::size_t number) { return cast(in_[number], DType::f32); };
    const Term gain = parameter(1) / math(Math::Kind::sqrt, parameter(4) + op.epsilon);
    const Term centred = cast(x_, DType::f32) - by_channel(parameter(3));
    return cast(centred * by_channel(gain) + by_channel(parameter(2)), x_.type());
  }

  Result operator()(const Normalize& op) const {
    const bool is_layer = op.kind == Normalize::Kind::layer;
    const Counts channels = is_layer ? Counts{} : Counts{x_.length(1)};
    const auto all = [&](double value) { return broadcast(b_.number(value, x_.type()), channels); };
    const auto spread = [&](const Term& factor) { return is_layer ? factor : by_channel(factor); };
    const Term scaled = apply_op(op, {x_, all(1), all(0)}) * spread(in_[1]);
    return in_.size() > 2 ? scaled + spread(in_[2]) : scaled;
  }

 private:
  Term by_channel(const Term& list) const {
    if (list.extents != Counts{x_.extent(1)}) fail("{} does not fit {}", list.shown(), x_.shown());
    return along_axis(list, 1, x_.rank());
  }

  template <class Kind>
  Term convolution(const Kind& op) const {
    const Term& weights = in_[1];
    const Term sums = weights.is_run_time() ? by_patches(op) : apply_op(op, {x_, weights});
    if (in_.size() < 3) return sums;
    if (in_[2].extents != Counts{sums.extent(1)})
      fail("{} is no bias for {} filters", in_[2].shown(), sums.length(1));
    return sums + along_axis(in_[2], 1, sums.rank());
  }

  /// Gathers what each output pixel reads, and multiplies that by the weights.
  template <class Kind>
  Term by_patches(const Kind& op) const {
    constexpr bool kIsTransposed = std::is_same_v<Kind, ConvTranspose>;
    const Shape image = capacity_of(x_.extents);
    const Shape filters = in_[1].shape();
    const Operands operands = operands_of(b_.graph(), {x_.id, in_[1].id});
    infer_type(op, operands);
    Counts result = counts_of(op.infer_shape(operands));
    result.front() = x_.extent(0);
    for (std::int64_t axis = 1; axis < std::ssize(image); ++axis) x_.length(axis);

    const Window window = resolve_window(op, image, filters);
    const Term patches = gather_patches(
        x_, kIsTransposed ? sources_of_taps(b_, window) : targets_of_taps(b_, window));
    const std::int64_t taps = patches.length(2);
    const std::int64_t channels = image[1] / op.groups;
    const std::int64_t each = result[1].most() / op.groups;
    const Term matrix =
        kIsTransposed ? transpose(reshape(in_[1], {op.groups, channels, each, taps}), {0, 2, 1, 3})
                      : in_[1];
    return reshape(
        matmul(reshape(matrix, {op.groups, each, channels * taps}),
               reshape(patches, {x_.extent(0), op.groups, channels * taps, patches.length(3)})),
        result);
  }

  const Terms& in_;
  const Term& x_;
  Builder& b_;
};

}  // namespace

std::optional<Term> apply_with_computed_parameters(const Op& op, const Terms& inputs) {
  const auto* gemm = std::get_if<Gemm>(&op);
  const bool is_computed = std::ranges::any_of(std::span(inputs).subspan(1), &Term::is_run_time) ||
                           (gemm && (gemm->transpose_a || !inputs[0].extent(-1).is_fixed()));
  return is_computed ? std::visit(Computed(inputs), op) : std::nullopt;
}

}  // namespace qfuse::expand
