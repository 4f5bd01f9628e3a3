#pragma once

#include <span>
#include <variant>

#include "plan/ir/layer.h"

// Lets a back end treat an ordinary layer as a Parallel one with a single branch.

namespace qfuse::plan {

inline bool is_parallel(const Layer& layer) {
  return std::holds_alternative<Parallel>(layer.operation);
}

/// The parts of a Parallel layer, or else the layer itself.
inline std::span<const Layer> branches_of(const Layer& layer) {
  return is_parallel(layer) ? layer.parts : std::span(&layer, 1);
}

inline bool is_chain(const Layer& layer) { return std::holds_alternative<Chain>(layer.operation); }

/// The layers whose epilogues it runs: the parts of a Parallel layer or a Chain, or else itself.
inline std::span<const Layer> members_of(const Layer& layer) {
  return is_chain(layer) ? layer.parts : branches_of(layer);
}

/// Whether it computes some, but not all, of the pixels of a ConvTranspose.
inline bool is_phase(const Layer& layer) { return layer.outputs.front().phase.has_value(); }

inline bool gathers_moments(const Layer& layer) {
  const auto* conv = std::get_if<Convolution>(&layer.operation);
  return conv != nullptr && conv->gathers_moments;
}

inline bool gathers_sums(const Layer& layer) {
  const auto* conv = std::get_if<Convolution>(&layer.operation);
  return conv != nullptr && conv->gathers_sums;
}

/// The type of the codes that a layer which gathers_sums() adds up.
inline DType summed_type(const Layer& layer) {
  return std::get<Round>(layer.epilogue.steps[layer.epilogue.results.back()]).type;
}

/// Whether it is a Chain that starts with a Pointwise layer.
inline bool has_prologue(const Layer& layer) {
  return is_chain(layer) && std::holds_alternative<Pointwise>(layer.parts.front().operation);
}

/// The members of a convolution's layer, but for a prologue.
inline std::span<const Layer> convolutions_of(const Layer& layer) {
  return members_of(layer).subspan(has_prologue(layer) ? 1 : 0);
}

/// The layer's first convolution, with what all branches have in common.
inline const Convolution& geometry_of(const Layer& layer) {
  return std::get<Convolution>(convolutions_of(layer).front().operation);
}

}  // namespace qfuse::plan
