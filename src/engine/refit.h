#pragma once

#include "engine/source.h"

namespace qfuse::engine {

/// `engine` with the graph of `weights`. Throws Error, with the first difference, unless the two
/// have the same inputs, outputs and nodes, and differ only in their constants.
Source refitted(Source engine, const Source& weights);

}  // namespace qfuse::engine
