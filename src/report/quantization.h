#pragma once

#include <string>

#include "qfuse/quantize.h"

namespace qfuse::report {

/// Each layer's errors, if they were measured, and a summary.
std::string quantization_text(const QuantizeResult& result);
std::string quantization_json(const QuantizeResult& result);

std::string evaluation_text(const Evaluation& evaluation);
std::string evaluation_json(const Evaluation& evaluation);

}  // namespace qfuse::report
