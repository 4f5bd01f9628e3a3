#pragma once

#include <cstddef>
#include <span>

#include "plan/ir/view.h"
#include "qfuse/tensor.h"

namespace qfuse::plan {

/// The view's elements as an N x C x D x H x W tensor. `buffer` is a host copy of the whole buffer.
Tensor gather(const View& view, std::span<const std::byte> buffer);

/// The inverse of gather, which leaves all other bytes as they are. `elements` has the view's type
/// and as many elements, in any shape.
void scatter(const Tensor& elements, const View& view, std::span<std::byte> buffer);

/// Those of all the elements of View::value that the view shows. Along an axis on which the view is
/// broadcast, both have one.
Tensor shown_by(const View& view, const Tensor& elements);

}  // namespace qfuse::plan
