#pragma once

#include <onnxruntime_cxx_api.h>

#include <exception>

namespace qfuse::ort {

/// That of ONNX Runtime 1.23, the first whose plugins can compile graphs.
constexpr std::uint32_t kApiVersion = 23;

/// No exception may reach ONNX Runtime.
template <class Work>
OrtStatus* status_of(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

}  // namespace qfuse::ort
