#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <set>
#include <string>

#include "qfuse/tensor.h"

namespace qfuse::onnx {

/// A tensor whose elements lie outside the model.
struct ExternalTensor {
  DType type;
  Shape shape;
  std::string location;
  std::int64_t offset = 0;
};

/// Throws Error if the elements are not all there.
using ExternalData = std::function<Tensor(const ExternalTensor&)>;

/// Reads files in the folder of `model`, and none outside it. Adds each to `read`.
ExternalData data_beside(std::filesystem::path model, std::set<std::filesystem::path>& read);

/// Every location stands for `blob`, whose storage the tensors share.
ExternalData data_in(const Tensor& blob);

}  // namespace qfuse::onnx
