#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plan/ir/layer.h"

namespace qfuse::cuda {

/// An epilogue as CUDA. Its constants stay out of the text, so that layers of one shape share a
/// kernel.
struct EpilogueCode {
  std::string function;                    ///< Defines run(), for one element.
  std::vector<std::vector<float>> tables;  ///< Each has one entry per channel.
  std::vector<float> scalars;
  std::int64_t lookup_bytes = 0;
  /// For each output, whether its result is a code already, and so needs no rounding: 1 or 0.
  std::vector<std::int64_t> is_code;
  /// Whether the function returns the magnitude of results that may overflow FP16, and not 0.
  bool checks_halves = false;
  /// Whether it returns a number with its sign instead, because only positive ones can overflow.
  bool checks_signed = false;
};

EpilogueCode translate_epilogue(const plan::Stage& stage);

/// Arguments::scalars: those of each stage in turn.
std::vector<float> scalars_of(const plan::Layer& layer);

/// The stage's tables in a row, each padded to a multiple of `run` channels.
std::vector<float> padded_tables(const plan::Stage& stage, std::int64_t run);

/// The constants that an epilogue has for each channel.
std::int64_t count_tables(const plan::Epilogue& epilogue);

/// The name of an element type in device/common/types.cuh.
std::string_view kernel_type(DType type);

}  // namespace qfuse::cuda
