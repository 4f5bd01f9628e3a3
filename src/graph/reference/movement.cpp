#include <algorithm>

#include "graph/reference/reference.h"

namespace qfuse::graph::reference {
namespace {

std::int64_t count_before(const Shape& shape, std::size_t axis) {
  return element_count({shape.begin(), shape.begin() + static_cast<std::ptrdiff_t>(axis)});
}

}  // namespace

Tensor broadcast(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  Shape source = x.shape();
  source.insert(source.begin(), shape.size() - source.size(), 1);
  Tensor result(DType::f32, shape);
  const float* in = x.values<float>().data();
  float* out = result.values<float>().data();
  for (std::int64_t i = 0; i < result.size(); ++i) {
    std::int64_t rest = i;
    std::int64_t offset = 0;
    std::int64_t pitch = 1;
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      if (source[axis] > 1) offset += rest % shape[axis] * pitch;
      pitch *= source[axis];
    }
    out[i] = in[offset];
  }
  return result;
}

Tensor gather(const Tensor& data, const std::vector<std::int64_t>& indices, std::size_t axis,
              const Shape& shape) {
  const std::int64_t rows = count_before(data.shape(), axis);
  const std::int64_t extent = data.shape()[axis];
  const std::int64_t run = std::ssize(data.bytes()) / rows / extent;
  Tensor result(data.type(), shape);
  std::byte* out = result.bytes().data();
  for (std::int64_t row = 0; row < rows; ++row)
    for (const std::int64_t index : indices)
      out = std::copy_n(&data.bytes()[(row * extent + (index + extent) % extent) * run], run, out);
  return result;
}

Tensor transpose(const Tensor& x, const std::vector<std::size_t>& permutation, const Shape& shape) {
  const std::int64_t bytes = std::ssize(x.bytes()) / x.size();
  std::vector<std::int64_t> pitches(shape.size(), bytes);
  for (std::size_t axis = shape.size(); axis-- > 1;)
    pitches[axis - 1] = pitches[axis] * x.shape()[axis];
  Tensor result(x.type(), shape);
  const std::byte* in = x.bytes().data();
  std::byte* out = result.bytes().data();
  for (std::int64_t i = 0, count = x.size(); i < count; ++i) {
    std::int64_t rest = i;
    std::int64_t offset = 0;
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis])
      offset += rest % shape[axis] * pitches[permutation[axis]];
    out = std::copy_n(in + offset, bytes, out);
  }
  return result;
}

Tensor concatenate(const std::vector<Tensor>& parts, std::size_t axis, const Shape& shape) {
  const std::int64_t rows = count_before(shape, axis);
  Tensor result(parts.front().type(), shape);
  std::byte* out = result.bytes().data();
  for (std::int64_t row = 0; row < rows; ++row) {
    for (const Tensor& part : parts) {
      const std::int64_t run = std::ssize(part.bytes()) / rows;
      out = std::copy_n(part.bytes().data() + row * run, run, out);
    }
  }
  return result;
}

}  // namespace qfuse::graph::reference
