#pragma once

#include <memory>

#include "cpu/instruction_sets.h"
#include "plan/backend.h"

namespace qfuse::cpu {

/// The CPU back end, on the best instruction set that this processor has, and on as many threads as
/// OpenMP offers.
std::shared_ptr<plan::Backend> make_backend();

/// Layers on codes give the same bits on every instruction set, and all layers on any number of
/// threads.
std::shared_ptr<plan::Backend> make_backend(const InstructionSet& instructions, int threads);

}  // namespace qfuse::cpu
