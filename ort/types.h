#pragma once

#include <onnxruntime_cxx_api.h>

#include <optional>

#include "qfuse/tensor.h"

namespace qfuse::ort {

/// Empty for a type that no input or output of an engine can have.
inline std::optional<DType> type_of(ONNXTensorElementDataType type) {
  switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return DType::f32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: return DType::f16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16: return DType::bf16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE: return DType::f64;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E4M3FN: return DType::f8e4m3;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2: return DType::f8e5m2;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8: return DType::i8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: return DType::u8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32: return DType::i32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: return DType::i64;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL: return DType::boolean;
    default: return std::nullopt;
  }
}

}  // namespace qfuse::ort
