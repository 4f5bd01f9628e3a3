#include "cuda/device/cost.h"

#include <set>

#include "core/overloaded.h"
#include "cuda/jit/lookups.h"

namespace qfuse::cuda::cost {

double instructions(const plan::Epilogue& epilogue) {
  const Overloaded of_step{
      [](const plan::Load&) { return 2.0; },
      [](const plan::Clamp&) { return 2.0; },
      [](const plan::Leak&) { return 2.0; },
      [](const plan::Curve& step) {
        return step.function == plan::Curve::Function::swish ? 6.0 : 10.0;
      },
      [](const plan::Divide&) { return 8.0; },
      [](const plan::Quotient&) { return 10.0; },
      [](const plan::Power&) { return 40.0; },
      [](const plan::Round&) { return 0.5; },
      [](const plan::Unary& step) { return step.is_approximate() ? 20.0 : 2.0; },
      [](const auto&) { return 1.0; }};
  // Only a store rounds for free. A code that later steps read takes two sums and two bounds.
  constexpr double kInnerRoundInstructions = 3.5;
  constexpr double kLookupInstructions = 6;
  const Lookups code_of = find_lookups(epilogue);

  double total = 0;
  std::set<plan::Register> read;
  for (auto r = static_cast<plan::Register>(epilogue.steps.size()); r-- > 0;) {
    const plan::Step& step = epilogue.steps[r];
    if (r > 0 && !read.contains(r) && std::ranges::count(epilogue.results, r) == 0) continue;
    if (code_of.contains(r)) {
      total += kLookupInstructions;
      read.insert(std::get<plan::Round>(epilogue.steps[code_of.at(r)]).x);
      continue;
    }
    total += std::visit(of_step, step);
    if (read.contains(r) && std::holds_alternative<plan::Round>(step))
      total += kInnerRoundInstructions;
    plan::for_each_argument(step, [&](plan::Register x) { read.insert(x); });
  }
  return total;
}

}  // namespace qfuse::cuda::cost
