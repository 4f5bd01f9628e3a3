#pragma once

#include <functional>
#include <vector>

#include "plan/ir/layer.h"

namespace qfuse::plan {

/// Gives a view of a new buffer, channels last.
using AddTensor = std::function<View(DType, const Axes&)>;

/// Basic layers that compute, in turn, the same outputs as a layer that only an alternative has.
/// Gathered moments are left out. A basic layer is returned as it is.
std::vector<Layer> unfuse(const Layer& layer, const AddTensor& add_tensor);

}  // namespace qfuse::plan
