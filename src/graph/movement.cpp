#include "graph/movement.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/elements.h"
#include "core/error.h"
#include "core/math.h"

namespace qfuse::graph {
namespace {

using Integers = std::vector<std::int64_t>;

// Far above any real tensor, and low enough that sums of three extents cannot overflow.
constexpr std::int64_t kLongestAxis = std::int64_t{1} << 48;

Integers optional_integers(const Operands& inputs, std::size_t number) {
  return is_given(inputs, number) ? known_integers(inputs[number]) : Integers{};
}

std::vector<float> optional_floats(const Operands& inputs, std::size_t number) {
  return is_given(inputs, number) ? to_floats(known_elements(inputs[number]))
                                  : std::vector<float>{};
}

/// If none are listed, the first `count`.
std::vector<std::size_t> listed_axes(Integers axes, std::size_t count, std::size_t rank) {
  if (axes.empty()) {
    axes.resize(count);
    std::iota(axes.begin(), axes.end(), 0);
  }
  marked_axes(axes, rank);  // Refuses repeats.
  std::vector<std::size_t> resolved;
  for (const std::int64_t axis : axes) resolved.push_back(resolve_axis(axis, rank));
  return resolved;
}

void expect_count(std::string_view what, std::size_t found, std::size_t expected) {
  if (found != expected) fail("it has {} {}; expected {}", found, what, expected);
}

std::vector<SliceAxis> whole(const Shape& shape) {
  std::vector<SliceAxis> slice;
  for (const std::int64_t extent : shape) slice.push_back({.output = extent});
  return slice;
}

SliceAxis cut(std::int64_t extent, std::int64_t start, std::int64_t end, std::int64_t step) {
  if (step == 0) fail("a step is 0");
  if (extent == 0) return {};
  step = std::clamp(step, -extent, extent);
  const std::int64_t last = step > 0 ? extent : extent - 1;
  start = std::clamp<std::int64_t>(start < 0 ? start + extent : start, 0, last);
  end = std::clamp<std::int64_t>(end < 0 ? end + extent : end, step > 0 ? 0 : -1, last);
  const std::int64_t span = std::max<std::int64_t>(step > 0 ? end - start : start - end, 0);
  const std::int64_t count = ceil_div(span, std::abs(step));
  return {start, count > 1 ? step : 1, count};
}

std::int64_t as_extent(double length) {
  if (length >= 1 && length <= kLongestAxis) return static_cast<std::int64_t>(length);
  fail("it resizes an axis to length {}; expected at least 1, and at most 2^48", length);
}

void keep_aspect(Resize::Aspect aspect, const std::vector<std::size_t>& axes,
                 std::vector<ResizeAxis>& resize) {
  double scale = resize[axes.front()].scale;
  for (const std::size_t i : axes)
    scale = aspect == Resize::Aspect::not_larger ? std::min(scale, resize[i].scale)
                                                 : std::max(scale, resize[i].scale);
  for (const std::size_t i : axes) {
    resize[i].scale = scale;
    resize[i].output = as_extent(std::round(scale * static_cast<double>(resize[i].input)));
  }
}

}  // namespace

std::vector<SliceAxis> slice_of(const Slice& /*op*/, const Operands& inputs) {
  const Shape& x = inputs[0].shape;
  const Integers starts = known_integers(inputs[1]);
  const Integers ends = known_integers(inputs[2]);
  const auto axes = listed_axes(optional_integers(inputs, 3), starts.size(), x.size());
  Integers steps = optional_integers(inputs, 4);
  if (steps.empty()) steps.assign(starts.size(), 1);
  expect_count("ends", ends.size(), starts.size());
  expect_count("axes", axes.size(), starts.size());
  expect_count("steps", steps.size(), starts.size());
  std::vector<SliceAxis> slice = whole(x);
  for (std::size_t i = 0; i < axes.size(); ++i)
    slice[axes[i]] = cut(x[axes[i]], starts[i], ends[i], steps[i]);
  return slice;
}

std::vector<SliceAxis> slice_of(const Split& op, const Operands& inputs) {
  std::vector<SliceAxis> slice = whole(inputs[0].shape);
  SliceAxis& axis = slice[resolve_axis(op.axis, slice.size())];
  const std::int64_t extent = axis.output;
  Integers lengths = optional_integers(inputs, 1);
  if (lengths.empty()) {
    lengths.assign(op.parts, ceil_div(extent, op.parts));
    lengths.back() -= lengths.back() * op.parts - extent;
  }
  expect_count("lengths", lengths.size(), op.parts);
  if (std::ranges::min(lengths) < 0 || std::ranges::max(lengths) > extent ||
      std::reduce(lengths.begin(), lengths.end()) != extent)
    fail("axis {} of '{}' has length {}, which does not split into {}", op.axis, inputs[0].name,
         extent, list_text(lengths));
  axis.start = std::reduce(lengths.begin(), lengths.begin() + op.part);
  axis.output = lengths.at(op.part);
  return slice;
}

std::vector<PadAxis> pads_of(const Operands& inputs) {
  const Shape& x = inputs[0].shape;
  const Integers amounts = known_integers(inputs[1]);
  const auto axes = listed_axes(optional_integers(inputs, 3), x.size(), x.size());
  expect_count("pads", amounts.size(), 2 * axes.size());
  std::vector<PadAxis> pads;
  for (const std::int64_t extent : x) pads.push_back({.input = extent});
  for (std::size_t i = 0; i < axes.size(); ++i) {
    PadAxis& axis = pads[axes[i]];
    axis.before = amounts[i];
    axis.after = amounts[i + axes.size()];
    const auto [least, most] = std::minmax(axis.before, axis.after);
    if (most > kLongestAxis || least < -kLongestAxis || axis.output() < 0)
      fail("the pads {} do not fit '{}' ({})", list_text(amounts), inputs[0].name, to_string(x));
  }
  return pads;
}

double pad_value(const Operands& inputs) {
  if (!is_given(inputs, 2)) return 0;
  return read_element(known_elements(inputs[2]).bytes().data(), inputs[2].type, 0);
}

std::vector<ResizeAxis> resize_of(const Resize& op, const Operands& inputs) {
  const Shape& x = inputs[0].shape;
  const auto axes = listed_axes(op.axes, x.size(), x.size());
  const std::vector<float> scales = optional_floats(inputs, 2);
  const Integers sizes = optional_integers(inputs, 3);
  if (scales.empty() == sizes.empty()) fail("expected either scales or sizes");
  expect_count(sizes.empty() ? "scales" : "sizes", scales.size() + sizes.size(), axes.size());
  std::vector<float> region;
  if (op.coordinates == Resize::Coordinates::tf_crop_and_resize) {
    region = optional_floats(inputs, 1);
    expect_count("numbers in roi", region.size(), 2 * axes.size());
    if (!std::ranges::all_of(region, [](float bound) { return std::isfinite(bound); }))
      fail("its roi is not finite");
  }

  std::vector<ResizeAxis> resize;
  for (const std::int64_t extent : x) resize.push_back({extent, extent});
  for (std::size_t i = 0; i < axes.size(); ++i) {
    ResizeAxis& axis = resize[axes[i]];
    const auto input = static_cast<double>(axis.input);
    // The product is a float, as in ONNX's shape inference: 10 * 0.7 gives 7.
    axis.output = as_extent(sizes.empty() ? static_cast<float>(input * scales[i])
                                          : static_cast<double>(sizes[i]));
    axis.scale = sizes.empty() ? scales[i] : static_cast<double>(axis.output) / input;
    if (region.empty()) continue;
    axis.region_start = region[i];
    axis.region_end = region[i + axes.size()];
  }
  if (!sizes.empty() && op.aspect != Resize::Aspect::stretch) keep_aspect(op.aspect, axes, resize);
  return resize;
}

BlockMoves moves_of(const MoveBlocks& op, const Shape& x) {
  if (x.size() != 4) fail("its input has rank {}; expected 4", x.size());
  const std::int64_t side = op.size;
  const bool block_first = op.order == MoveBlocks::Order::block_first;
  if (op.kind == MoveBlocks::Kind::to_depth) {
    if (side < 1 || x[2] % side != 0 || x[3] % side != 0)
      fail("blocksize is {}; expected a divisor of {} and {}", side, x[2], x[3]);
    return {{x[0], x[1], x[2] / side, side, x[3] / side, side},
            block_first ? std::vector<std::size_t>{0, 3, 5, 1, 2, 4}
                        : std::vector<std::size_t>{0, 1, 3, 5, 2, 4},
            {x[0], x[1] * side * side, x[2] / side, x[3] / side}};
  }
  if (side < 1 || x[1] % side != 0 || x[1] / side % side != 0)
    fail("blocksize is {}; expected its square to divide the {} channels", side, x[1]);
  const Shape result{x[0], x[1] / side / side, x[2] * side, x[3] * side};
  if (block_first) return {{x[0], side, side, result[1], x[2], x[3]}, {0, 3, 4, 1, 5, 2}, result};
  return {{x[0], result[1], side, side, x[2], x[3]}, {0, 1, 4, 2, 5, 3}, result};
}

}  // namespace qfuse::graph
