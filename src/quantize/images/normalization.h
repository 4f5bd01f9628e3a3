#pragma once

#include "graph/graph.h"
#include "qfuse/data.h"

namespace qfuse::quantizer {

/// `options` with a mean and a deviation: the caller's, or else those that the model's metadata
/// states. Throws Error if neither has any, since a wrong guess gives a bad model and no sign of
/// it.
ImageOptions with_normalization(ImageOptions options, const graph::Metadata& metadata);

}  // namespace qfuse::quantizer
