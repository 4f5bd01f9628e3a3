#include "core/math.h"
#include "cuda/device/cost.h"
#include "cuda/device/hopper/input_maps.h"
#include "cuda/device/hopper/pipeline.h"
#include "cuda/families/families.h"

namespace qfuse::cuda {
namespace {

/// Of an input beyond what L2 holds, this share of the planes that two blocks read is fetched
/// twice.
constexpr double kCachedBytes = 32 << 20;
constexpr double kMissedShare = 0.3;

/// Gemm and plain 1x1 convolutions: output pixel i reads input pixel i.
bool input_is_matrix(const plan::Window& window) {
  return window == plan::Window{.input = window.input, .output = window.input};
}

Verdict applies(const plan::Layer& layer, const Target& target) {
  if (Verdict verdict = pipeline_applies(layer, target); !verdict) return verdict;
  return im2col_applies(geometry_of(layer).window);
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  return pipeline_tactics(kImplicitGemm.name, gathered_tilings, layer, target);
}

auto constants(const plan::Window& window, bool by_columns) {
  return [=](KernelSource& source) {
    source.window("kWindow", window)
        .flag("kInputIsMatrix", input_is_matrix(window))
        .flag("kHasDepth", has_depth(window))
        .flag("kByColumns", by_columns);
  };
}

Tiling in_pixel_order(const plan::View& input, const plan::Window& window, std::int64_t rows) {
  return {.load_rows = rows,
          .taps_per_load = 1,
          .keeps_samples_apart = plan::volume(window.output) % rows == 0,
          .count =
              [=](std::int64_t samples) {
                return ceil_div(samples * plan::volume(window.output), rows);
              },
          .map =
              [=](std::int64_t samples, std::int64_t channels) {
                return input_is_matrix(window) ? matrix_map(input, samples, channels, rows)
                                               : im2col_map(input, samples, channels, rows, window);
              },
          .add_constants = constants(window, false),
          .resized = [rows](const plan::Layer& layer) -> std::optional<Tiling> {
            const plan::Window& other = geometry_of(layer).window;
            if (!im2col_applies(other)) return std::nullopt;
            return in_pixel_order(layer.input(), other, rows);
          }};
}

Tiling by_columns(plan::View input, plan::Window window, std::int64_t rows) {
  for (plan::Spatial* size : {&input.extent.spatial, &window.input, &window.output})
    *size = {(*size)[0], 1, (*size)[1] * (*size)[2]};
  const std::int64_t per_sample = window.output[0] * ceil_div(window.output[2], rows);
  return {.name = "column",
          .load_rows = rows,
          .taps_per_load = 1,
          .consecutive = true,
          .count = [=](std::int64_t samples) { return samples * per_sample; },
          .map = [=](std::int64_t samples,
                     std::int64_t channels) { return box_map(input, samples, channels, 1, rows); },
          .add_constants = constants(window, true)};
}

}  // namespace

std::vector<Tiling> gathered_tilings(const plan::Layer& layer, std::int64_t rows) {
  const plan::Window& window = geometry_of(layer).window;
  Tiling plain = in_pixel_order(layer.input(), window, rows);
  // With stride 1, `window` keeps the shared planes in shared memory.
  const bool shares_planes = window.kernel[0] > window.stride[0] && window.dilation[0] == 1;
  if (!runs_only_through_depth(window) || window.stride[0] == 1 || !shares_planes) return {plain};
  const double bytes = cost::bytes_of(layer.input());
  if (bytes > kCachedBytes)
    plain.reread_bytes =
        kMissedShare * bytes * (real(window.kernel[0]) / real(window.stride[0]) - 1);
  return {plain, by_columns(layer.input(), window, rows)};
}

const Family kImplicitGemm{"implicit_gemm", pipeline_takes, applies, tactics};

}  // namespace qfuse::cuda
