#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "plan/ir/plan.h"

namespace qfuse::test {

/// A layer of awkward sizes, and a family that must take it on sm_90.
struct LayerCase {
  std::string name;
  std::string family;
  std::function<plan::Plan()> make;
  /// Pretending that the GPU has few makes a small layer take many rounds through every ring.
  std::int64_t multiprocessors = 132;
  /// How the GPU is restricted, for a family that a whole sm_90 does not use.
  std::optional<int> restrict_to_sm;
  bool tensor_cores = true;

  friend std::ostream& operator<<(std::ostream& out, const LayerCase& each) {
    return out << each.name;
  }
};

std::vector<LayerCase> layer_cases();

}  // namespace qfuse::test
