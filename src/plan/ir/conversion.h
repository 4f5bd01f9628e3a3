#pragma once

#include <optional>

#include "plan/ir/stage.h"

namespace qfuse::plan {

/// What a convolution's kernel can do to its input while it loads it. Floats become 8 bits by
/// Divide{scale} and Round, and a half by rounding.
struct Conversion {
  float scale = 1;
  DType passes_through = DType::f32;  ///< The input is rounded to this before that Divide.
};

/// Nothing if `stage` does more than bring its input to the operand type of `conv`.
std::optional<Conversion> as_conversion(const Stage& stage, const Convolution& conv);

}  // namespace qfuse::plan
