#pragma once

#include <optional>
#include <string>

#include "plan/ir/layer.h"

namespace qfuse::cuda {

/// The same for one layer of a model at all the sizes at which nothing else about it differs.
std::string key_without_sizes(const plan::Layer& layer);

/// Of all that one kernel's Tactic::pack() depends on, which is quicker to compute than that.
/// Nothing for a layer that has no weights, or whose tables follow its sizes.
std::optional<std::string> key_of_constants(const plan::Layer& layer);

}  // namespace qfuse::cuda
