#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "plan/ir/plan.h"

// What a run can find wrong with its data. The layer notes it and goes on, inside its buffers.

namespace qfuse::plan {

/// cuda/device/common/launch.cuh has the same.
enum class Fault : std::uint32_t { none, overflow, index, zero_divisor, check };

struct LayerFault {
  std::size_t layer = 0;
  Fault fault = Fault::none;
};

/// Whether storing to it may be a Fault::overflow.
inline bool checks_overflow(const View& view) {
  return view.is_narrowed && view.type == DType::f16;
}

/// Whether it reads indices, divisors or sizes that only a run can check.
bool checks_operands(const Layer& layer);

/// The message for the user.
std::string describe(const Plan& plan, LayerFault fault);

}  // namespace qfuse::plan
