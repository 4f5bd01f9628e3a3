#pragma once

#include <cstddef>
#include <span>

#include "plan/view.h"
#include "qfuse/tensor.h"

namespace qfuse::plan {

/// The view's elements as an N x C x D x H x W tensor. `buffer` is a host copy of the whole buffer.
Tensor gather(const View& view, std::span<const std::byte> buffer);

/// The inverse of gather, which leaves all other bytes as they are. `elements` has the view's type
/// and as many elements, in any shape.
void scatter(const Tensor& elements, const View& view, std::span<std::byte> buffer);

}  // namespace qfuse::plan
