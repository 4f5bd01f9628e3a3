#pragma once

#include <cstddef>

#include "qfuse/tensor.h"

namespace qfuse {

/// As broadcasting sees it: `shape` after as many leading ones as it takes to have `rank`.
inline Shape with_rank(Shape shape, std::size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

}  // namespace qfuse
