#pragma once

#include "graph/bind.h"

namespace qfuse::passes {

/// Networks for stereo and optical flow join their images along the batch, run one encoder on all,
/// and cut its result apart again. This puts the images of each sample side by side instead, if
/// that lets one plan serve every batch size. `graph` is bound to `shapes`.
void interleave_batches(graph::Graph& graph, const graph::InputShapes& shapes);

}  // namespace qfuse::passes
