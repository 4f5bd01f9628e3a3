#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "cpu/instruction_sets.h"
#include "plan/backend.h"

namespace qfuse::cpu {

/// Zeros, aligned to plan::kArenaAlignment.
plan::Memory allocate_aligned(std::int64_t bytes);

/// Why make_program cannot take this layer, or nothing if it can.
std::string_view refusal(const plan::Layer& layer);

std::shared_ptr<const plan::Program> make_program(plan::Plan plan,
                                                  const InstructionSet& instructions, int threads);

}  // namespace qfuse::cpu
