#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cuda/flexible/flexible_tactics.h"

// Kernels have their channels as a constant. But the second axis of a tensor may count its tokens
// or anchors, and so follow the input size. A layer that treats that axis like any other can then
// run as one that has it for a spatial axis.

namespace qfuse::cuda {

/// Layers that do the same to the same memory, with the channels along a spatial axis. The fastest
/// comes first.
std::vector<plan::Layer> with_moved_channels(const plan::Layer& layer);

/// A plan of no use but for its layers: such a form of each layer whose channels differ among the
/// samples. Picks their tactics.
plan::Plan cover_moved_channels(std::span<const plan::Plan> samples, FlexibleTactics& tactics);

/// `tactic`, which is for `form`, as one for the layer that has this form.
std::shared_ptr<const Tactic> in_form(std::shared_ptr<const Tactic> tactic, plan::Layer form);

}  // namespace qfuse::cuda
