#include "cuda/target.h"

#include <array>

#include "core/error.h"

namespace qfuse::cuda {

Target Target::typical(int sm) {
  static constexpr std::array<Target, 8> kKnown{{{75, 40, 64 << 10},
                                                 {80, 108, 164 << 10},
                                                 {86, 82, 100 << 10},
                                                 {87, 16, 164 << 10},
                                                 {89, 128, 100 << 10},
                                                 {90, 132, 228 << 10},
                                                 {100, 148, 228 << 10},
                                                 {120, 170, 100 << 10}}};
  std::string names;
  for (const Target& target : kKnown) {
    if (target.sm == sm) return target;
    names += formatted("{}sm_{}", names.empty() ? "" : ", ", target.sm);
  }
  fail("the target sm_{} is unknown; expected one of {}", sm, names);
}

std::string Target::architecture() const { return formatted("sm_{}{}", sm, sm == 90 ? "a" : ""); }

}  // namespace qfuse::cuda
