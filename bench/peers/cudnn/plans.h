#pragma once

#include <vector>

#include "descriptor.h"
#include "form.h"

namespace peer {

/// The device memory that one execution of a plan uses.
struct Operands {
  void *input, *weights, *output, *per_channel, *workspace;
};

/// Up to ten execution plans in the order of cuDNN's heuristics, or none if it declines the form.
std::vector<Descriptor> build_plans(cudnnHandle_t cudnn, const Form& form);

/// Enqueues a plan of this form on the handle's stream.
cudnnStatus_t execute(cudnnHandle_t cudnn, const Form& form, const Descriptor& plan,
                      const Operands& operands);

}  // namespace peer
