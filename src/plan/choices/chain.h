#pragma once

#include <vector>

#include "plan/choices/choice.h"

namespace qfuse::plan {

/// A convolution and the small 1x1 convolutions after it can be one Chain.
std::vector<Choice> chain_choices(const Survey& survey);

/// The Chain of plain or parallel convolutions, which stores all their outputs.
Layer in_chain(const std::vector<Layer>& layers);

}  // namespace qfuse::plan
