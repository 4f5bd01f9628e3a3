#pragma once

#include <functional>
#include <span>

#include "graph/bind.h"

namespace qfuse::engine {

/// Whether an input has a symbolic dimension besides its first.
bool has_symbolic_sizes(const graph::Graph& model);

/// Offers `take` sizes that show what changes with a model's size: `built` itself, then larger ones
/// that are odd, even and mixed, in the smallest steps that the model allows, smaller ones, frames
/// of other proportions, and `further`.
/// `take` says whether the model runs at a size.
void offer_sample_sizes(const graph::Graph& model, const graph::InputShapes& built,
                        std::span<const graph::InputShapes> further,
                        const std::function<bool(const graph::InputShapes&)>& take);

}  // namespace qfuse::engine
