#pragma once

#include <vector>

#include "plan/choices/choice.h"

namespace qfuse::plan {

/// Two matrix products whose result is spread over the pixels of a tensor can be one Excitation
/// layer with the global average before them, with the Pointwise layer after them, or with both.
std::vector<Choice> excitation_choices(const Survey& survey, bool offers_chains);

}  // namespace qfuse::plan
