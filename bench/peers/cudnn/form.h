#pragma once

#include <cudnn.h>

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace peer {

using Dims = std::vector<int64_t>;

/// A convolution in two or three dimensions, padded by half its kernel.
/// Shapes are in cuDNN's order: batch, channels, then the image.
struct Convolution {
  int64_t batch, channels, filters, groups;
  Dims image, kernel, stride;

  Dims padding() const;
  Dims input_shape() const;
  Dims weight_shape() const;
  Dims output_shape() const;
  Dims bias_shape() const;
};

struct Precision {
  std::string_view name;
  cudnnDataType_t tensor, accumulator, bias;
  size_t element_bytes;
  bool has_scale;
};

/// Throws for an unknown name.
const Precision& precision_named(std::string_view name);

enum class Epilogue { kNone, kBiasRelu, kScaleBiasRelu };

/// One way to hand a layer to cuDNN.
struct Form {
  Convolution convolution;
  Precision precision;
  Epilogue epilogue;
};

/// Every form that might be cuDNN's fastest: each epilogue, with the channels padded at no cost
/// to each multiple that its kernels ask for.
std::vector<Form> forms_of(const Convolution& convolution, const Precision& precision);

}  // namespace peer
