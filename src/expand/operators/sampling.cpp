// Operators that read or write an image at computed places.

#include "core/limits.h"
#include "expand/apply.h"
#include "expand/indices.h"
#include "expand/operators/site.h"
#include "expand/padding.h"
#include "expand/sizes.h"
#include "expand/windows.h"
#include "graph/infer.h"
#include "graph/reference/reference.h"

namespace qfuse::expand {

using namespace graph;

namespace {

/// Only the samples and the grid's own axes may be open.
Term sample_at(const GridSample& op, const Term& x, const Term& grid) {
  Builder& b = *x.builder;
  Counts own = x.extents;
  Counts points = grid.extents;
  for (std::int64_t axis = 1; axis < std::ssize(own); ++axis) x.length(axis);
  own.front() = points.front() =
      agreed(b, x.extent(0), grid.extent(0),
             formatted("the grid {} does not fit {}", grid.shown(), x.shown()));
  const Term result = b.emit(op, {fitted(x, own), fitted(grid, points)});
  points.pop_back();
  points.insert(points.begin() + 1, own[1]);
  return result.with_extents(points);
}

Items grid_sample(const Site& node) {
  const GridSample op{
      static_cast<GridSample::Mode>(node.choice("mode", {"linear", "nearest", "cubic"})),
      static_cast<GridSample::Padding>(
          node.choice("padding_mode", {"zeros", "border", "reflection"})),
      node.flag("align_corners")};
  const Term& x = node.input(0);
  return {
      cast(sample_at(op, is_float(x.type()) ? x : cast(x, DType::f32), node.input(1)), x.type())};
}

void require_table(const Shape& shape) {
  if (element_count(shape) > limits::kTableEntries)
    fail("it needs a table of shape {}; qfuse's limit is {} entries", to_string(shape),
         limits::kTableEntries);
}

Items affine_grid(const Site& node) {
  const Term& theta = node.input(0);
  const Counts size = numbers_of(node.input(1));
  const std::int64_t rank = std::ssize(size) - 2;
  if (rank < 2 || rank > 3 || theta.extents != Counts{theta.extent(0), rank, rank + 1} ||
      !are_fixed({size.begin() + 1, size.end()}))
    fail("{} does not fit the size {}", theta.shown(), node.input(1).shown());
  Shape shape = capacity_of({size.begin() + 2, size.end()});
  const std::int64_t pixels = element_count(shape);
  require_table({pixels, rank + 1});

  // x, y, perhaps z, and 1.
  std::vector<double> points;
  const bool aligns = node.flag("align_corners");
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (std::int64_t axis = rank, rest = pixel; axis-- > 0; rest /= shape[axis]) {
      const auto index = static_cast<double>(rest % shape[axis]);
      const auto extent = static_cast<double>(shape[axis]);
      points.push_back((aligns ? 2 * index / std::max(extent - 1, 1.0) : (2 * index + 1) / extent) -
                       1);
    }
    points.push_back(1);
  }
  const Term base =
      node.builder().constant(reference::from_doubles(DType::f32, {pixels, rank + 1}, points));
  Counts extents(size.begin() + 1, size.end());
  extents.front() = theta.extent(0);
  extents.emplace_back(rank);
  return {cast(reshape(matmul(base, transpose(cast(theta, DType::f32), {0, 2, 1})), extents),
               theta.type())};
}

Items roi_align(const Site& node) {
  Builder& b = node.builder();
  const Term& x = node.input(0);
  const PoolRegions op{
      node.integer("output_height", 1),
      node.integer("output_width", 1),
      node.integer("sampling_ratio", 0),
      node.real("spatial_scale", 1),
      node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0,
      node.choice("mode", {"avg", "max"}) == 1};
  if (op.height < 1 || op.width < 1)
    fail("its output is {}x{}; expected pixels", op.height, op.width);
  if (op.samples > PoolRegions::kMostSamples)
    fail("sampling_ratio is {}; qfuse's limit is {}", op.samples, PoolRegions::kMostSamples);
  require_rank(x, 4);
  require_rank(node.input(1), 2);
  require_rank(node.input(2), 1);
  if (node.input(1).extent(1) != 4)
    fail("the regions are {}; expected four numbers each", node.input(1).shown());

  const Term images = unsqueeze(cast(checked_indices(node.input(2), {x.length(0)}), DType::f32), 1);
  const Term regions = concat({cast(node.input(1), DType::f32), images}, 1);
  const Shape shape = x.shape();
  const Term stacked = reshape(shape[0] == 1 ? x : transpose(x, {1, 0, 2, 3}),
                               {1, shape[1], shape[0], shape[2], shape[3]});
  const Term bins = transpose(b.emit(op, {stacked, regions}), {0, 2, 1, 3, 4});
  return {squeeze(bins, 0).with_extents({regions.extent(0), shape[1], op.height, op.width})};
}

WindowAttributes window_attributes(const Site& node, Integers kernel) {
  return {std::move(kernel), node.integers("strides"), node.integers("dilations"),
          node.integers("pads")};
}

/// [taps, axes, pixels]: where each tap of each output pixel lies along each axis.
Term places_of_taps(Builder& b, const Window& window, std::int64_t taps, std::int64_t pixels) {
  require_table({taps, std::ssize(window), pixels});
  std::vector<double> places(taps * window.size() * pixels);
  for (std::int64_t i = 0; i < taps * pixels; ++i) {
    std::int64_t tap = i / pixels;
    std::int64_t pixel = i % pixels;
    for (std::size_t axis = window.size(); axis-- > 0;) {
      const WindowAxis& along = window[axis];
      places[(i / pixels * window.size() + axis) * pixels + i % pixels] =
          static_cast<double>(pixel % along.output * along.stride - along.pad_before +
                              tap % along.kernel * along.dilation);
      tap /= along.kernel;
      pixel /= along.output;
    }
  }
  return b.constant(
      reference::from_doubles(DType::f32, {taps, std::ssize(window), pixels}, places));
}

/// Samples all taps, and then multiplies them as the channels of a 1x1 convolution.
Items deform_conv(const Site& node) {
  Builder& b = node.builder();
  const Term& x = node.input(0);
  const Shape shape = x.shape();
  const Shape filters = node.input(1).shape();
  const Conv conv{window_attributes(node, node.integers("kernel_shape")), node.integer("group", 1)};
  const Shape result = conv.infer_shape(operands_of(b.graph(), {x.id, node.input(1).id}));
  const std::int64_t rank = std::ssize(shape) - 2;
  const std::int64_t taps = element_count({filters.begin() + 2, filters.end()});
  const std::int64_t pixels = element_count({result.begin() + 2, result.end()});
  const std::int64_t groups = node.integer("offset_group", 1);
  if (groups < 1 || shape[1] % groups != 0)
    fail("offset_group is {}; expected a divisor of the {} channels", groups, shape[1]);

  const std::int64_t maps = shape[0] * groups;
  const Term places = reshape(cast(node.input(2), DType::f32), {maps, taps, rank, pixels}) +
                      places_of_taps(b, resolve_window(conv, shape, filters), taps, pixels);
  // A grid has its coordinates last, and in reverse order.
  const Term grid = move_axis(slice(places, 2, -1, INT64_MIN, -1), 2, 3);
  Counts points(rank, 1);
  points.front() = maps;
  points.insert(points.end(), {taps * pixels, rank});
  Counts planes = x.extents;
  planes[0] = maps;
  planes[1] = shape[1] / groups;
  Term samples = reshape(sample_at({.in_pixels = true}, reshape(x, planes), reshape(grid, points)),
                         {maps, planes[1], taps * pixels});
  if (node.has(4)) samples = samples * reshape(node.input(4), {maps, 1, taps * pixels});

  Terms inputs{reshape(samples, {shape[0], shape[1] * taps, pixels}),
               reshape(node.input(1), {filters[0], filters[1] * taps, 1})};
  if (node.has(3)) inputs.push_back(node.input(3));
  return {reshape(apply_op(Conv{.groups = conv.groups}, inputs), counts_of(result))};
}

Items max_unpool(const Site& node) {
  Builder& b = node.builder();
  const Term& x = node.input(0);
  Shape shape = x.shape();
  if (node.input(1).extents != x.extents)
    fail("the indices {} do not fit {}", node.input(1).shown(), x.shown());
  if (node.has(2)) {
    shape = fixed_integers(node.input(2));
  } else {
    const auto kernel = node.require<Integers>("kernel_shape");
    const auto setting = [&](std::string_view name, std::size_t number, std::int64_t otherwise) {
      const Integers all = node.integers(name);
      return number < all.size() ? all[number] : otherwise;
    };
    require_rank(x, kernel.size() + 2);
    for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
      const Count extent = Count(shape[axis + 2] - 1) * setting("strides", axis, 1) + kernel[axis] -
                           setting("pads", axis, 0) - setting("pads", axis + kernel.size(), 0);
      shape[axis + 2] = as_extent(b, extent).most();
    }
  }
  const std::int64_t elements = element_count(shape);
  const Term places = checked_indices(flatten(node.input(1)), {elements}, Check::Rule::place);
  return {reshape(scatter(broadcast(b.number(0, x.type()), {elements}), places, flatten(x), 0,
                          Scatter::Reduction::none),
                  counts_of(shape))};
}

/// Each pixel gathers the few entries of the columns that add up to it.
Items col2im(const Site& node) {
  Builder& b = node.builder();
  const Term& x = node.input(0);
  require_rank(x, 3);
  const Integers kernel = fixed_integers(node.input(2));
  Shape image = fixed_integers(node.input(1));
  image.insert(image.begin(), {1, 1});
  const Integers targets =
      fixed_integers(targets_of_taps(b, resolve_window(window_attributes(node, kernel), image)));
  const std::int64_t taps = element_count(kernel);
  const std::int64_t pixels = element_count(image);
  if (x.length(1) % taps != 0 || x.length(2) != std::ssize(targets) / taps)
    fail("{} does not fit blocks of {} in an image of {}", x.shown(), to_string(kernel),
         to_string(Shape(image.begin() + 2, image.end())));

  Integers table(pixels, std::ssize(targets));
  Integers terms(pixels);
  for (std::int64_t entry = 0; entry < std::ssize(targets); ++entry) {
    if (targets[entry] == pixels) continue;
    const std::int64_t place = terms[targets[entry]]++ * pixels + targets[entry];
    if (place >= std::ssize(table)) table.resize(table.size() + pixels, std::ssize(targets));
    table[place] = entry;
  }
  Counts extents = counts_of(image);
  extents[0] = x.extent(0);
  extents[1] = x.length(1) / taps;
  const Term parts =
      gather_patches(reshape(x, {extents[0], extents[1], std::ssize(targets)}),
                     reshape(b.integers(table), {std::ssize(table) / pixels, pixels}));
  return {reshape(reduce(Reduce::Kind::sum, parts, {2}), extents)};
}

}  // namespace

Definitions sampling_operators() {
  return {{"GridSample", grid_sample, 2, 2, {"align_corners", "mode", "padding_mode"}, {{}}, 20},
          {"AffineGrid", affine_grid, 2, 2, {"align_corners"}, {{}}, 20},
          {"RoiAlign",
           roi_align,
           3,
           3,
           {"coordinate_transformation_mode", "mode", "output_height", "output_width",
            "sampling_ratio", "spatial_scale"}},
          {"DeformConv",
           deform_conv,
           3,
           5,
           {"dilations", "group", "kernel_shape", "offset_group", "pads", "strides"}},
          {"MaxUnpool", max_unpool, 2, 3, {"kernel_shape", "pads", "strides"}},
          {"Col2Im", col2im, 3, 3, {"dilations", "pads", "strides"}}};
}

}  // namespace qfuse::expand
