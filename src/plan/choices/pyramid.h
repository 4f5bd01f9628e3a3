#pragma once

#include "plan/choices/choice.h"

namespace qfuse::plan {

/// Offers max-pools that keep the size, and read one tensor or one another, as one Pyramid.
std::vector<Choice> pyramid_choices(const Survey& survey);

}  // namespace qfuse::plan
