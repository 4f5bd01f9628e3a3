#include "engine/real_shapes.h"

#include <algorithm>

namespace qfuse::engine {

Shape real_shape(const Built& built, const TensorInfo& output, const Tensor& sizes) {
  Shape shape = output.shape;
  auto found = sizes.values<std::int64_t>().begin() + built.sizes.offsets.at(output.name);
  // A run with a fault may have written any numbers.
  for (std::int64_t& extent : shape) extent = std::clamp<std::int64_t>(*found++, 0, extent);
  return shape;
}

graph::Tensors with_real_shapes(const Built& built, graph::Tensors arrays) {
  if (built.sizes.output.empty()) return arrays;
  const Tensor sizes = arrays.extract(built.sizes.output).mapped();
  for (const TensorInfo& output : built.interface.outputs) {
    if (!output.shape_depends_on_data) continue;
    Tensor& array = arrays.at(output.name);
    Tensor real(output.type, real_shape(built, output, sizes));
    std::copy_n(array.bytes().begin(), real.bytes().size(), real.bytes().begin());
    array = real;
  }
  return arrays;
}

}  // namespace qfuse::engine
