#include "cuda/device/cost.h"

#include <set>

#include "core/overloaded.h"

namespace qfuse::cuda::cost {

double instructions(const plan::Epilogue& epilogue) {
  const Overloaded of_step{
      [](const plan::Load&) { return 2.0; },
      [](const plan::Clamp&) { return 2.0; },
      [](const plan::Leak&) { return 2.0; },
      [](const plan::Curve&) { return 10.0; },
      [](const plan::Divide&) { return 8.0; },
      [](const plan::Quotient&) { return 10.0; },
      [](const plan::Power&) { return 40.0; },
      [](const plan::Round&) { return 0.5; },
      [](const plan::Unary& step) { return step.is_approximate() ? 20.0 : 2.0; },
      [](const auto&) { return 1.0; }};
  double total = 0;
  for (const plan::Step& step : epilogue.steps) total += std::visit(of_step, step);
  // Only a store rounds for free. A code that later steps read takes two sums and two bounds.
  constexpr double kInnerRoundInstructions = 3.5;
  std::set<plan::Register> read;
  for (const plan::Step& step : epilogue.steps)
    plan::for_each_argument(step, [&](plan::Register x) { read.insert(x); });
  for (const plan::Register x : read)
    if (std::holds_alternative<plan::Round>(epilogue.steps[x])) total += kInnerRoundInstructions;
  return total;
}

}  // namespace qfuse::cuda::cost
