#pragma once

#include <optional>

#include "engine/source.h"

namespace qfuse::engine {

/// A copy of the source whose graph has taken over the formats of `options` that name pixels, or
/// else records its settings for images. None if `options` has neither. See images/frames.h.
std::optional<Source> take_frame_formats(const Source& original, Options& options);

}  // namespace qfuse::engine
