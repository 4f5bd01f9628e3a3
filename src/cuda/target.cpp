#include "cuda/target.h"

#include <array>

#include "core/error.h"

namespace qfuse::cuda {

Target Target::typical(int sm) {
  static constexpr std::array<Target, 17> kKnown{{{61, 28, 96 << 10, false},
                                                  {62, 2, 64 << 10, false},
                                                  {70, 80, 96 << 10, false},
                                                  {72, 8, 96 << 10, false},
                                                  {75, 40, 64 << 10},
                                                  {80, 108, 164 << 10},
                                                  {86, 82, 100 << 10},
                                                  {87, 16, 164 << 10},
                                                  {88, 12, 100 << 10},
                                                  {89, 128, 100 << 10},
                                                  {90, 132, 228 << 10},
                                                  {100, 148, 228 << 10},
                                                  {101, 20, 228 << 10},
                                                  {103, 148, 228 << 10},
                                                  {110, 20, 228 << 10},
                                                  {120, 170, 100 << 10},
                                                  {121, 48, 100 << 10}}};
  std::string names;
  for (const Target& target : kKnown) {
    if (target.sm == sm) return target;
    names += formatted("{}sm_{}", names.empty() ? "" : ", ", target.sm);
  }
  fail("the target sm_{} is unknown; expected one of {}", sm, names);
}

Target Target::restricted(std::optional<int> older_sm, bool allows_tensor_cores) const {
  Target narrowed = *this;
  narrowed.tensor_cores &= allows_tensor_cores;
  if (!older_sm || *older_sm == sm) return narrowed;
  const Target older = typical(*older_sm);
  // No later GPU has sm_90's tensor-core instructions.
  if (older.sm > sm || older.sm == 90)
    fail("a GPU of sm_{} cannot be restricted to sm_{}, whose instructions it lacks", sm, older.sm);
  narrowed.sm = older.sm;
  narrowed.shared_bytes = std::min(shared_bytes, older.shared_bytes);
  narrowed.tensor_cores &= older.tensor_cores;
  return narrowed;
}

std::string Target::architecture() const {
  return formatted("sm_{}{}", hardware_sm, hardware_sm == 90 ? "a" : "");
}

bool has_tensor_cores(int sm, std::string_view device_name) {
  // The cards with a TU116 or TU117 chip.
  static constexpr std::array kWithout{"GTX 16", "MX450", "MX550",  "CMP 30HX", " T400", " T500",
                                       " T550",  " T600", " T1000", " T1200",   " T2000"};
  const auto names_it = [&](const char* model) {
    return device_name.find(model) != std::string_view::npos;
  };
  return sm > 75 || (sm == 75 && std::ranges::none_of(kWithout, names_it));
}

}  // namespace qfuse::cuda
