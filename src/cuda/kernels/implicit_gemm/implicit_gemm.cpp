#include "core/math.h"
#include "cuda/kernels/families.h"
#include "cuda/kernels/hopper/input_maps.h"
#include "cuda/kernels/hopper/pipeline.h"
#include "plan/branches.h"

namespace qfuse::cuda {
namespace {

/// Gemm and plain 1x1 convolutions: output pixel i reads input pixel i.
bool input_is_matrix(const plan::Window& window) {
  return window == plan::Window{.input = window.input, .output = window.input};
}

Verdict applies(const plan::Layer& layer, const Target& target) {
  if (Verdict verdict = pipeline_applies(layer, target); !verdict) return verdict;
  return im2col_applies(plan::geometry_of(layer).window);
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  return pipeline_tactics(kImplicitGemm.name, gathered_tilings, layer, target);
}

}  // namespace

std::vector<Tiling> gathered_tilings(const plan::Layer& layer, std::int64_t rows) {
  const plan::Window window = plan::geometry_of(layer).window;
  return {{.load_rows = rows,
           .taps_per_load = 1,
           .keeps_samples_apart = plan::volume(window.output) % rows == 0,
           .count =
               [=](std::int64_t samples) {
                 return ceil_div(samples * plan::volume(window.output), rows);
               },
           .map =
               [=, input = layer.input](std::int64_t samples, std::int64_t channels) {
                 return input_is_matrix(window)
                            ? matrix_map(input, samples, channels, rows)
                            : im2col_map(input, samples, channels, rows, window);
               },
           .add_constants =
               [=](KernelSource& source) {
                 source.window("kWindow", window)
                     .flag("kInputIsMatrix", input_is_matrix(window))
                     .flag("kHasDepth", has_depth(window));
               }}};
}

const Family kImplicitGemm{"implicit_gemm", applies, tactics};

}  // namespace qfuse::cuda
