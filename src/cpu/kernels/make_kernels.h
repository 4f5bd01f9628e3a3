#pragma once

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/multiply.h"
#include "cpu/kernels/steps.h"
#include "cpu/kernels/windows.h"

namespace qfuse::cpu {

template <class Simd>
consteval Kernels make_kernels(std::int32_t code_shift = 0) {
  return {.lanes = Simd::kLanes,
          .panel_filters = Simd::kPanelVectors * Simd::kLanes,
          .codes_per_word = Simd::kCodesPerWord,
          .code_shift = code_shift,
          .multiply_codes = multiply<Simd, CodeArithmetic<Simd>>,
          .multiply_floats = multiply<Simd, FloatArithmetic<Simd>>,
          .window_maximum = WindowReductions<Simd>::maximum,
          .window_average = WindowReductions<Simd>::average,
          .window_weighted_sum = WindowReductions<Simd>::weighted_sum,
          .load = Steps<Simd>::load,
          .store = Steps<Simd>::store,
          .widen_halves = Steps<Simd>::widen_halves,
          .affine = Steps<Simd>::affine,
          .scaled_sum = Steps<Simd>::scaled_sum,
          .divide = Steps<Simd>::divide,
          .activate = Steps<Simd>::activate,
          .product = Steps<Simd>::product,
          .quotient = Steps<Simd>::quotient,
          .clamp = Steps<Simd>::clamp,
          .leak = Steps<Simd>::leak,
          .curve = Steps<Simd>::curve,
          .power = Steps<Simd>::power,
          .round = Steps<Simd>::round,
          .exponentiate_columns = Steps<Simd>::exponentiate_columns};
}

}  // namespace qfuse::cpu
