#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "qfuse/tensor.h"

namespace qfuse::graph {

/// Says that a value holds the elements of another, in another order. That lets `check` judge a
/// value which the imported graph lacks.
struct Origin {
  std::string source;
  Shape shape;                            ///< `source` is reshaped to this,
  std::vector<std::int64_t> permutation;  ///< then transposed,
  std::vector<std::int64_t> rows;         ///< and if these are given, gathered along axis 1.
};

}  // namespace qfuse::graph
