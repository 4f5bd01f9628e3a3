#pragma once

#include "engine/source.h"

namespace qfuse::engine {

/// Moves the formats of `options` that name pixels into the source's graph, or else records its
/// settings for images there. See images/frames.h.
Source take_frame_formats(Source source, Options& options);

}  // namespace qfuse::engine
