#pragma once

#include <vector>

#include "plan/ir/plan.h"

namespace qfuse::plan {

/// By BufferId: the buffer whose memory each one takes over, or else itself.
///
/// A dense convolution writes its result over a residual that nothing reads afterwards. A block of
/// a ResNet then touches little more than half as many addresses, and more of them stay in the
/// cache. Its kernels must read each element of an operand only for that element of the outputs,
/// and once.
std::vector<BufferId> find_overwritten_operands(const Plan& plan);

}  // namespace qfuse::plan
