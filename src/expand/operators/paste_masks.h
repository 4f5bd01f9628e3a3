#pragma once

#include <optional>

#include "expand/operators/site.h"

namespace qfuse::expand {

/// The result of a Loop that pastes masks into an image as torchvision's detectors do, computed for
/// all masks at once. Nothing for any other Loop.
std::optional<Term> paste_masks(const Site& loop);

}  // namespace qfuse::expand
