// A run works out where each index of the result lies in the input, and gathers along one axis
// after the other.

#include "expand/resize.h"

#include "core/error.h"
#include "expand/indices.h"
#include "expand/sizes.h"
#include "expand/terms.h"
#include "graph/infer.h"

namespace qfuse::expand {

using namespace graph;

namespace {

/// In integers, so that no rounding moves a pixel that lies on a tie.
struct Fraction {
  Term numerator;
  Term denominator;
};

Fraction coordinates(Resize::Coordinates mode, Builder& b, const Count& input,
                     const Count& output) {
  using enum Resize::Coordinates;
  const Term index = b.iota(output.most());
  const auto positive = [&](const Count& count) { return scalar_of(b, maximum(b, count, 1)); };
  if (mode == asymmetric) return {index * scalar_of(b, input), positive(output)};
  if (mode == align_corners) return {index * scalar_of(b, input - 1), positive(output - 1)};
  Term centres = (index * 2 + 1) * scalar_of(b, input);
  if (mode != tf_half_pixel_for_nn) centres = centres - scalar_of(b, output);
  if (mode == pytorch_half_pixel) centres = centres * scalar_of(b, is_less(b, 1, output));
  return {combine(Combine::Kind::max, centres, 0), positive(output * 2)};
}

Term nearest_index(Resize::Rounding rounding, const Fraction& place) {
  const auto& [numerator, denominator] = place;
  switch (rounding) {
    case Resize::Rounding::floor: return numerator / denominator;
    case Resize::Rounding::ceil: return (numerator + (denominator - 1)) / denominator;
    case Resize::Rounding::round_prefer_ceil:
      return (numerator * 2 + denominator) / (denominator * 2);
    case Resize::Rounding::round_prefer_floor: break;
  }
  return (numerator * 2 + (denominator - 1)) / (denominator * 2);
}

Term resize_axis(const Resize& op, const Term& x, std::size_t axis, const Count& size) {
  Builder& b = *x.builder;
  const Count input = x.extents[axis];
  checked(b, minimum(b, size, 1) - minimum(b, input, 1), -1, 0,
          formatted("axis {} of {} has no elements", axis, x.shown()));
  const Fraction place = coordinates(op.coordinates, b, input, size);
  const Term last = scalar_of(b, maximum(b, input - 1, 0));
  const auto at = [&](const Term& index) {
    return take(x, combine(Combine::Kind::min, index, last).with_extents({size}), axis);
  };
  if (op.mode == Resize::Mode::nearest) return at(nearest_index(op.rounding, place));

  const Term below = place.numerator / place.denominator;
  const Term rest = cast(place.numerator - below * place.denominator, DType::f32);
  const Term share = cast(rest / cast(place.denominator, DType::f32), x.type());
  const Term weight = along_axis(share.with_extents({size}), axis, x.rank());
  return at(below) * (weight * -1 + 1) + at(below + 1) * weight;
}

}  // namespace

Term resize_to(const Resize& op, Term x, const Counts& sizes) {
  if (op.mode == Resize::Mode::cubic || op.antialias || op.aspect != Resize::Aspect::stretch ||
      op.coordinates == Resize::Coordinates::tf_crop_and_resize)
    fail(
        "its sizes depend on data; expected the mode nearest or linear, and no antialiasing, "
        "cropping or kept aspect ratio");
  const std::size_t axes = op.axes.empty() ? x.rank() : op.axes.size();
  if (sizes.size() != axes) fail("it has {} sizes; expected {}", sizes.size(), axes);
  for (std::size_t i = 0; i < axes; ++i) {
    const std::size_t axis = op.axes.empty() ? i : resolve_axis(op.axes[i], x.rank());
    if (sizes[i] != x.extents[axis]) x = resize_axis(op, x, axis, as_extent(*x.builder, sizes[i]));
  }
  return x;
}

}  // namespace qfuse::expand
