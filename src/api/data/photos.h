#pragma once

#include "images/image_input.h"

namespace qfuse {

/// For an input that takes frames, it gives frames of the network's own size. Throws Error if no
/// image file can serve the input.
images::ImageInput photo_reader(const graph::Graph& graph, const graph::Port& input,
                                const ImageOptions& options);

}  // namespace qfuse
