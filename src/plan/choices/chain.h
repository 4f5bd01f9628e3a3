#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "plan/choices/choice.h"

namespace qfuse::plan {

/// A convolution, an elementwise layer or a Chain, and the small 1x1 convolutions after it, can be
/// one Chain.
std::vector<Choice> chain_choices(const Survey& survey);

/// The elementwise layer at `position` and its only reader, apart and then as a Chain.
std::optional<Choice> prologue_choice(const Survey& survey, std::size_t position);

/// The Chain of these layers, which stores all their outputs.
Layer in_chain(const std::vector<Layer>& layers);

}  // namespace qfuse::plan
