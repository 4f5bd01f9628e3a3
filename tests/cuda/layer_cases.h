#pragma once

#include <cstdint>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace qfuse::test {

/// A layer of awkward sizes, and a family that must take it on sm_90.
struct LayerCase {
  std::string name;
  std::string family;
  std::function<plan::Plan()> make;
  /// Pretending that the GPU has few makes a small layer take many rounds through every ring.
  std::int64_t multiprocessors = 132;

  friend std::ostream& operator<<(std::ostream& out, const LayerCase& each) {
    return out << each.name;
  }
};

std::vector<LayerCase> layer_cases();

}  // namespace qfuse::test
