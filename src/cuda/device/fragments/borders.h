#pragma once

#include <cstdint>
#include <vector>

#include "plan/ir/layer.h"

namespace qfuse::cuda {

/// Sorts outputs by which of their taps fall into the padding. Along each axis, the outputs from
/// inner_begin up to inner_end have none and form one class; every other output is a class of its
/// own.
struct Borders {
  explicit Borders(const plan::Window& window);

  plan::Spatial inner_begin{};
  plan::Spatial inner_end{};
  plan::Spatial classes{};
};

/// For each class in turn, which taps lie inside the input: all that corrections know of a window.
std::vector<bool> taps_inside(const plan::Window& window);

/// For each border class and each of `padded_filters` filters, what turns a sum over raw input
/// codes, with code 0 as the padding of `window`, into the sum over (code - zero point). The
/// weights are int8.
std::vector<std::int32_t> zero_point_corrections(const plan::Convolution& conv,
                                                 const plan::Window& window,
                                                 std::int64_t padded_filters);

}  // namespace qfuse::cuda
