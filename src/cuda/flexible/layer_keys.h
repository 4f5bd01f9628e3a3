#pragma once

#include <map>
#include <optional>
#include <string>

#include "plan/ir/layer.h"

namespace qfuse::cuda {

/// The same for one layer of a model at all the sizes at which nothing else about it differs.
std::string key_without_sizes(const plan::Layer& layer);

/// Makes keys of all that one kernel's Tactic::pack() depends on, which is quicker than packing.
class ConstantKeys {
 public:
  /// Keeps the layer's weights, so that it need not read them again for layers that share them.
  void remember_weights(const plan::Layer& layer);

  /// Nothing for a layer that has no weights, or whose tables follow its sizes.
  std::optional<std::string> of(const plan::Layer& layer) const;

 private:
  struct Weights {
    Tensor elements;
    std::string fingerprint;
  };

  std::string fingerprint_of(const Tensor& weights) const;

  std::map<const std::byte*, Weights> known_;  ///< By the address of their elements.
};

}  // namespace qfuse::cuda
