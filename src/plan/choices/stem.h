#pragma once

#include <vector>

#include "graph/remarks.h"
#include "plan/choices/choice.h"
#include "plan/options.h"

namespace qfuse::plan {

/// A convolution can take in the conversion of a model input of few channels before it, the
/// max-pool after it, or both. `traffic` is by buffer.
std::vector<Choice> stem_choices(const Plan& plan, const std::vector<Traffic>& traffic,
                                 const Options& options, graph::Remarks& remarks);

}  // namespace qfuse::plan
