#pragma once

#include <string_view>
#include <vector>

namespace qfuse::cpu {

struct Kernels;

struct InstructionSet {
  std::string_view name;
  const Kernels* kernels;
};

/// Those that this processor runs, from the portable one to the fastest.
std::vector<InstructionSet> available_instruction_sets();

}  // namespace qfuse::cpu
