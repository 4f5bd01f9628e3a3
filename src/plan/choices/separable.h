#pragma once

#include <vector>

#include "plan/choices/choice.h"

namespace qfuse::plan {

/// A depthwise convolution and the 1x1 convolution after it can be one Separable layer.
std::vector<Choice> separable_choices(const Survey& survey);

}  // namespace qfuse::plan
