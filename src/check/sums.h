#pragma once

#include <vector>

#include "qfuse/tensor.h"

// A layer that gathers sums may store no codes, and the graph has no sums. These translate between
// the two. Both tensors start with the samples and channels; `sums` has its parts last.

namespace qfuse::check {

/// The `codes` that would have these `sums` after the smallest changes: first at `ties`, which is
/// empty or has an entry for each code, and by one step before any more.
Tensor codes_with_sums(const Tensor& codes, const Tensor& sums, const std::vector<bool>& ties);

/// Each channel's total in its first part, and zeros in the others.
Tensor sums_of(const Tensor& codes, const Shape& shape);

}  // namespace qfuse::check
