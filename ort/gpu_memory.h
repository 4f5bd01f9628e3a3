#pragma once

#include <onnxruntime_cxx_api.h>

#include "qfuse/gpu.h"

// How ONNX Runtime allocates tensors on a GPU, and copies them to and from it.

namespace qfuse::ort {

/// Opened at its first use, so that listing the devices makes no CUDA context.
const Gpu& gpu_at(int index);

/// It lives as long as the process.
const OrtMemoryInfo* memory_of_gpu(int index);

void offer_gpu_memory(OrtEpFactory& factory);

}  // namespace qfuse::ort
