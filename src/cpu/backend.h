#pragma once

#include <memory>

#include "plan/backend.h"

namespace qfuse::cpu {

/// The CPU back end, on the best instruction set that this processor has.
std::shared_ptr<plan::Backend> make_backend();

}  // namespace qfuse::cpu
