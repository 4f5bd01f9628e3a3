#include "cuda/kernels/cost.h"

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
  return total;
}

}  // namespace qfuse::cuda::cost
