#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plan/ir/layer.h"
#include "plan/ir/ranges.h"

namespace qfuse::cuda {

/// An epilogue as CUDA. Its constants stay out of the text, so that layers of one shape share a
/// kernel.
struct EpilogueCode {
  std::string function;                    ///< Defines the function for one element.
  std::vector<std::vector<float>> tables;  ///< Each has one entry per channel.
  std::vector<float> scalars;
  /// Whether the function returns the magnitude of results that may overflow FP16, and not 0.
  bool checks_halves = false;
};

/// The layer's own epilogue, as run_epilogue().
EpilogueCode translate_epilogue(const plan::Layer& layer);

/// An epilogue inside a fused layer, as run(). Its one result is stored as `type`.
/// `source` and `is_narrowed`, as in plan::View, change only the function.
EpilogueCode translate_inner_epilogue(const plan::Epilogue& epilogue, DType type,
                                      plan::ValueRange source = {}, bool is_narrowed = false);

/// The layer's own tables in a row, each padded to a multiple of `run` channels.
std::vector<float> padded_tables(const plan::Layer& layer, std::int64_t run);

/// The constants that an epilogue has for each channel.
std::int64_t count_tables(const plan::Epilogue& epilogue);

/// The name of an element type in device/common/types.cuh.
std::string_view kernel_type(DType type);

}  // namespace qfuse::cuda
