#include "form.h"

#include <stdexcept>
#include <string>

namespace peer {
namespace {

constexpr Precision kPrecisions[] = {
    {"int8", CUDNN_DATA_INT8, CUDNN_DATA_INT32, CUDNN_DATA_FLOAT, 1, true},
    {"fp8", CUDNN_DATA_FP8_E4M3, CUDNN_DATA_FAST_FLOAT_FOR_FP8, CUDNN_DATA_FLOAT, 1, true},
    {"fp16", CUDNN_DATA_HALF, CUDNN_DATA_FLOAT, CUDNN_DATA_HALF, 2, false},
};

Dims shape(int64_t outer, int64_t channels, const Dims& spatial) {
  Dims all{outer, channels};
  for (int64_t extent : spatial) all.push_back(extent);
  return all;
}

int64_t round_up(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace

Dims Convolution::padding() const {
  Dims halves = kernel;
  for (int64_t& extent : halves) extent /= 2;
  return halves;
}

Dims Convolution::input_shape() const { return shape(batch, channels, image); }

Dims Convolution::weight_shape() const { return shape(filters, channels / groups, kernel); }

Dims Convolution::output_shape() const {
  Dims extents = padding();
  for (size_t axis = 0; axis < extents.size(); ++axis)
    extents[axis] = (image[axis] + 2 * extents[axis] - kernel[axis]) / stride[axis] + 1;
  return shape(batch, filters, extents);
}

Dims Convolution::bias_shape() const { return shape(1, filters, Dims(image.size(), 1)); }

const Precision& precision_named(std::string_view name) {
  for (const Precision& precision : kPrecisions)
    if (precision.name == name) return precision;
  throw std::runtime_error("unknown precision '" + std::string(name) + "'");
}

std::vector<Form> forms_of(const Convolution& convolution, const Precision& precision) {
  std::vector<Form> forms;
  for (int64_t multiple : {4, 8, 16, 32}) {
    Convolution padded = convolution;
    if (convolution.groups == 1) {
      padded.channels = round_up(convolution.channels, multiple);
      padded.filters = round_up(convolution.filters, multiple);
    }
    if (!forms.empty() && forms.back().convolution.weight_shape() == padded.weight_shape())
      continue;
    if (precision.has_scale) forms.push_back({padded, precision, Epilogue::kScaleBiasRelu});
    forms.push_back({padded, precision, Epilogue::kBiasRelu});
    forms.push_back({padded, precision, Epilogue::kNone});
  }
  return forms;
}

}  // namespace peer
