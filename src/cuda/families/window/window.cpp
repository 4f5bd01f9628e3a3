#include <algorithm>

#include "core/math.h"
#include "cuda/device/hopper/input_maps.h"
#include "cuda/device/hopper/pipeline.h"
#include "cuda/families/families.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kMostTaps = 49;  // The kernel unrolls them.
constexpr std::int64_t kLongestStrip = 1024;
constexpr std::int64_t kLongestBoxSide = 256;

std::int64_t reach(const plan::Window& window, int axis) {
  return (window.kernel[axis] - 1) * window.dilation[axis];
}

std::int64_t taps_per_plane(const plan::Window& window) {
  return window.kernel[1] * window.kernel[2];
}

/// The layer as the kernel sees it, which numbers the pixels alike.
struct Geometry {
  plan::View input;
  plan::Window window;
};

/// A window that runs only through the depth sees one plane, whose rows are the layer's planes.
/// They then share a stage, instead of being loaded once for each tap.
Geometry tiled_geometry(const plan::Layer& layer) {
  Geometry geometry{layer.input(), geometry_of(layer).window};
  plan::Window& window = geometry.window;
  if (!runs_only_through_depth(window) || window.stride[0] > 1) return geometry;
  for (plan::Spatial* size : {&geometry.input.extent.spatial, &window.input, &window.output})
    *size = {1, (*size)[0], (*size)[1] * (*size)[2]};
  for (plan::Spatial* each :
       {&window.kernel, &window.dilation, &window.pad_before, &window.pad_after})
    std::swap((*each)[0], (*each)[1]);
  return geometry;
}

/// The constants of window.cuh; a strip is zero patches across.
auto constants(const plan::Window& window, std::int64_t halo_pixels, std::int64_t pitch,
               std::int64_t padded_height, std::int64_t patches_across,
               const plan::Spatial& tiles = {1, 1, 1}) {
  return [=](KernelSource& source) {
    source.window("kWindow", window)
        .flag("kStrips", patches_across == 0)
        .integer("kHaloPixels", halo_pixels)
        .integer("kPitch", pitch)
        .integer("kPaddedHeight", padded_height)
        .integer("kPatchesAcross", std::max<std::int64_t>(patches_across, 1))
        .sizes("kTiles", tiles)
        .flag("kHasDepth", has_depth(window));
  };
}

void add_strips(std::vector<Tiling>& found, const plan::View& input, const plan::Window& window,
                std::int64_t rows) {
  // The copy walks over every padded position, not only those of outputs. Neighbouring rows, and
  // neighbouring planes, share the padding between them.
  plan::Window walk = window;
  for (const int axis : {1, 2})
    walk.output[axis] =
        std::max(window.input[axis] + std::max(window.pad_before[axis], window.pad_after[axis]),
                 window.output[axis]);
  const std::int64_t pitch = walk.output[2];
  const std::int64_t halo_pixels = rows + reach(window, 1) * pitch + reach(window, 2);
  // The kernel numbers the padded positions in 31 bits, twice the most pixels of a batch.
  const bool countable = plan::volume(walk.output) <
                         2 * std::max(plan::volume(window.input), plan::volume(window.output));
  if (halo_pixels > kLongestStrip || !countable || !im2col_applies(walk)) return;

  const std::int64_t unused_end =
      (walk.output[1] - window.output[1]) * pitch + pitch - window.output[2];
  found.push_back({.name = "strip",
                   .load_rows = halo_pixels,
                   .taps_per_load = taps_per_plane(window),
                   .count =
                       [=](std::int64_t samples) {
                         return ceil_div(samples * plan::volume(walk.output) - unused_end, rows);
                       },
                   .map =
                       [=](std::int64_t samples, std::int64_t channels) {
                         return im2col_map(input, samples, channels, halo_pixels, walk);
                       },
                   .add_constants = constants(window, halo_pixels, pitch, walk.output[1], 0)});
}

/// Tiles of `rows` pixels that are `width` wide.
std::optional<Tiling> patches(const plan::View& input, const plan::Window& window,
                              std::int64_t rows, std::int64_t width) {
  const std::int64_t pitch = width + reach(window, 2);
  const std::int64_t height = rows / width + reach(window, 1);
  if (std::max(pitch, height) > kLongestBoxSide) return std::nullopt;
  const plan::Spatial tiles{window.output[0], ceil_div(window.output[1], rows / width),
                            ceil_div(window.output[2], width)};
  return Tiling{.name = "patch",
                .load_rows = pitch * height,
                .taps_per_load = taps_per_plane(window),
                .keeps_samples_apart = true,
                .count = [=](std::int64_t samples) { return samples * plan::volume(tiles); },
                .map =
                    [=](std::int64_t samples, std::int64_t channels) {
                      return box_map(input, samples, channels, height, pitch);
                    },
                .add_constants = constants(window, pitch * height, pitch, height, width / 8, tiles),
                .resized =
                    [=](const plan::Layer& layer) {
                      const Geometry other = tiled_geometry(layer);
                      return patches(other.input, other.window, rows, width);
                    }};
}

void add_patches(std::vector<Tiling>& found, const plan::View& input, const plan::Window& window,
                 std::int64_t rows) {
  const auto count = [&](std::int64_t width) {
    return window.output[0] * ceil_div(window.output[1], rows / width) *
           ceil_div(window.output[2], width);
  };
  const auto halo = [&](std::int64_t width) {
    return (width + reach(window, 2)) * (rows / width + reach(window, 1));
  };
  std::int64_t width = 8;
  for (std::int64_t other = 16; other <= rows / 8; other += 8)
    if (rows / 8 % other == 0 &&
        std::pair(count(other), halo(other)) <= std::pair(count(width), halo(width)))
      width = other;
  if (std::optional<Tiling> tiling = patches(input, window, rows, width))
    found.push_back(*std::move(tiling));
}

Verdict applies(const plan::Layer& layer, const Target& target) {
  if (Verdict verdict = pipeline_applies(layer, target); !verdict) return verdict;
  const plan::Window window = tiled_geometry(layer).window;
  if (window.stride[1] != 1 || window.stride[2] != 1)
    return Verdict::no("needs stride 1 in height and width; got {}x{}", window.stride[1],
                       window.stride[2]);
  if (taps_per_plane(window) == 1 || taps_per_plane(window) > kMostTaps)
    return Verdict::no("needs 2 to {} taps in a plane; got {}", kMostTaps, taps_per_plane(window));
  return Verdict::yes();
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  return pipeline_tactics(kWindow.name, window_tilings, layer, target);
}

}  // namespace

std::vector<Tiling> window_tilings(const plan::Layer& layer, std::int64_t rows) {
  const Geometry geometry = tiled_geometry(layer);
  std::vector<Tiling> found;
  add_strips(found, geometry.input, geometry.window, rows);
  add_patches(found, geometry.input, geometry.window, rows);
  return found;
}

const Family kWindow{"window", pipeline_takes, applies, tactics};

}  // namespace qfuse::cuda
