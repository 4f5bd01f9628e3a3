#pragma once

#include <vector>

#include "plan/plan.h"

namespace qfuse::test {

/// Runs a plan one element at a time, as plan/layer.h and plan/epilogue.h word it. Takes and
/// returns what run_plan does.
std::vector<Tensor> run_reference(const plan::Plan& plan, const std::vector<Tensor>& inputs);

}  // namespace qfuse::test
