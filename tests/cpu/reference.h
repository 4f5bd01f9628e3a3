#pragma once

#include <vector>

#include "plan/ir/plan.h"

namespace qfuse::test {

/// Runs a plan one element at a time, as plan/ir/layer.h and plan/ir/epilogue.h word it. Takes and
/// returns what run_plan does.
std::vector<Tensor> run_reference(const plan::Plan& plan, const std::vector<Tensor>& inputs);

}  // namespace qfuse::test
