#pragma once

#include "graph/graph.h"
#include "qfuse/images.h"

// What a model's metadata says of its images: qfuse's own record, or the keys of other tools.

namespace qfuse::images {

/// `options` with a fit, a mean and a deviation: the caller's, or else those that the metadata
/// states. Throws Error if neither has a mean or a deviation, since a wrong guess gives a bad model
/// and no sign of it.
ImageOptions completed(ImageOptions options, const graph::Metadata& metadata);

/// Empty if there is none.
ImageOptions recorded(const graph::Metadata& metadata);

/// `options`, with what they leave open taken from `record`, but for the size.
ImageOptions merged(ImageOptions options, const ImageOptions& record);

bool are_same(const ImageOptions& a, const ImageOptions& b);

/// Replaces an earlier record.
void record(const ImageOptions& options, graph::Metadata& metadata);

}  // namespace qfuse::images
