#pragma once

#include <optional>
#include <span>

#include "plan/ir/conversion.h"
#include "plan/ir/layer.h"

// How the families of convolutions read a layer's stages.

namespace qfuse::cuda {

/// Convolutions of one input with one window, which a kernel computes as a single product.
using Branches = std::span<const plan::Stage>;

/// The layer's first convolution, and those right after it that have the same input.
Branches branches_of(const plan::Layer& layer);

/// The first convolution, with what all branches have in common.
inline const plan::Convolution& geometry_of(const plan::Stage& branch) {
  return std::get<plan::Convolution>(branch.operation);
}
inline const plan::Convolution& geometry_of(const plan::Layer& layer) {
  return geometry_of(branches_of(layer).front());
}

/// The number of a stage of `layer`, by which kernels know its epilogue.
inline std::int64_t index_of(const plan::Stage& stage, const plan::Layer& layer) {
  return &stage - layer.stages.data();
}

/// A layer that is one product, and what its kernel does before and after that.
struct ConvolutionStages {
  plan::Conversion conversion;
  Branches branches;
  std::optional<plan::Window> max_pool;
  bool gathers_moments = false;
  bool gathers_sums = false;

  const plan::Convolution& conv() const { return geometry_of(branches.front()); }
};

/// Nothing if the layer has other stages.
std::optional<ConvolutionStages> as_convolution(const plan::Layer& layer);

/// Of any layer.
bool gathers_moments(const plan::Layer& layer);

/// Each block writes one, so no more blocks can share a tile of filters.
inline std::int64_t parts_of_moments(const plan::Layer& layer) {
  return layer.last_output().extent.spatial[1];
}

/// The shared memory of fragments/moments.cuh.
inline std::int64_t bytes_for_moments(const plan::Layer& layer, std::int64_t warps,
                                      std::int64_t tile_filters) {
  return gathers_moments(layer) ? 8 * warps * tile_filters : 0;
}

/// Whether the layer changes the type of its first convolution's input, or pools the result.
bool converts_or_pools(const plan::Layer& layer);

/// Whether that change may overflow FP16.
bool narrows_its_input(const plan::Layer& layer);

}  // namespace qfuse::cuda
