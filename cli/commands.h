#pragma once

#include "arguments.h"

// Each command throws if it fails.

namespace qfuse::cli {

void run(const Arguments& arguments);
void build(const Arguments& arguments);
void refit(const Arguments& arguments);
void triton(const Arguments& arguments);
void bench(const Arguments& arguments);
void explain(const Arguments& arguments);
void check(const Arguments& arguments);
void eval(const Arguments& arguments);
void quantize(const Arguments& arguments);

Options build_options(const Model& model, const Arguments& arguments);
CalibrationData read_data(const Model& model, const Arguments& arguments);

}  // namespace qfuse::cli
