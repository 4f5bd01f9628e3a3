#pragma once

#include "qfuse/engine.h"
#include "trtexec/flags.h"

namespace qfuse::cli::trtexec {

/// The file of --loadEngine, or else that of --onnx.
Model load_model(const Flags& flags);

Engine build_engine(const Flags& flags, const Model& model);

/// Logs how long it takes from the engine's bytes to a context that is ready to run.
void time_loading(const Engine& engine);

}  // namespace qfuse::cli::trtexec
