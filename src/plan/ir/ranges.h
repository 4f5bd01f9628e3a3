#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "plan/ir/stage.h"

namespace qfuse::plan {

/// What follows about a register from types, constants and bounded functions alone.
struct ValueRange {
  double magnitude = HUGE_VAL;  ///< No finite value is larger.
  bool is_finite = false;       ///< Whether it is never infinite or NaN.
};

/// Of the sums, before any epilogue.
ValueRange range_of(const Convolution& conv);

/// Of the layer's Source.
ValueRange source_range(const Stage& stage);

/// Of each register.
std::vector<ValueRange> ranges_of(const Epilogue& epilogue, ValueRange source,
                                  std::span<const View> operands);

}  // namespace qfuse::plan
