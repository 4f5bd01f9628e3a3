#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cuda/runtime/loaded_layer.h"
#include "cuda/toolchain.h"
#include "cuda/tune/stopwatch.h"

namespace qfuse::cuda {

/// Holds a layer's kernel to the plain kernels of its stages, on random numbers.
class TacticVerifier {
 public:
  /// `layer` must outlive this.
  TacticVerifier(const plan::Layer& layer, const Target& target);

  /// Of the plain kernels. Empty for a layer that has none, whose kernels all pass.
  std::vector<std::string> sources() const;

  /// How the kernel's outputs differ, if they do: at all where sums are exact, or else by more than
  /// any order of summing explains.
  std::optional<std::string> find_fault(const Toolchain& toolchain, const Device& device,
                                        const LoadedLayer& kernel, Scratch& scratch) const;

 private:
  const plan::Layer& layer_;
  std::vector<plan::Layer> plain_layers_;
  Tactics plain_tactics_;
};

}  // namespace qfuse::cuda
