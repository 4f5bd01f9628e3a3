#pragma once

#include <cstdint>
#include <memory>

#include "cpu/instruction_sets.h"
#include "plan/backend.h"

namespace qfuse::cpu {

/// Zeros, aligned to plan::kArenaAlignment.
plan::Memory allocate_aligned(std::int64_t bytes);

/// Whether make_program takes it. The stages of a layer run in turn, through memory.
bool runs(const plan::Layer& layer);

std::shared_ptr<const plan::Program> make_program(plan::Plan plan,
                                                  const InstructionSet& instructions, int threads);

}  // namespace qfuse::cpu
