#include <algorithm>

#include "core/elements.h"
#include "core/error.h"
#include "graph/permutation.h"
#include "graph/reference/reference.h"

namespace qfuse::graph::reference {
namespace {

Tensor from_integers(DType type, const Shape& shape, const std::vector<std::int64_t>& values) {
  Tensor result(type, shape);
  if (type == DType::i64) {
    std::ranges::copy(values, result.values<std::int64_t>().begin());
  } else {
    std::ranges::copy(values, result.values<std::int32_t>().begin());
  }
  return result;
}

Tensor converted(const Tensor& x, DType type) {
  if (x.type() == type) return x;
  if (type == DType::i64 || type == DType::i32)
    return from_integers(type, x.shape(), integers_of(x));
  if (x.type() == DType::f32) return from_floats(type, x.shape(), x.values<float>());
  return from_floats(type, x.shape(), to_floats(x));
}

/// Results are converted to the node's type afterwards.
struct Evaluator {
  const Operands& in;
  DType type;
  const Shape& shape;

  Tensor operator()(const Flatten&) const { return tensor(0).reshaped(shape); }
  Tensor operator()(const Reshape&) const { return tensor(0).reshaped(shape); }
  Tensor operator()(const Squeeze&) const { return tensor(0).reshaped(shape); }
  Tensor operator()(const Unsqueeze&) const { return tensor(0).reshaped(shape); }
  Tensor operator()(const Identity&) const { return tensor(0); }
  Tensor operator()(const Cast&) const { return tensor(0); }
  Tensor operator()(const GlobalMaxPool&) const { return pool_globally(Reduction::max); }
  Tensor operator()(const GlobalAveragePool&) const { return pool_globally(Reduction::mean); }

  Tensor operator()(const ReduceMean&) const {
    const Shape& image = in[0].shape;
    if (are_spatial_axes(integers_of(tensor(1)), image.size(), Channels::first))
      return pool_globally(Reduction::mean);
    const Permutation axes = to_channels_first(image.size());
    const Tensor planes = transpose(floats(0), axes, permuted(image, axes));
    return pool(planes, global_window(planes.shape()), Reduction::mean, {image[0], image.back()})
        .reshaped(shape);
  }

  Tensor operator()(const Conv& conv) const {
    const Tensor bias = in.size() > 2 ? floats(2) : Tensor(DType::f32, {shape[1]});
    return convolve(floats(0), floats(1), bias, resolve_window(conv, in[0].shape, in[1].shape),
                    shape);
  }

  Tensor operator()(const Gemm& gemm) const {
    const Tensor addend = in.size() > 2 ? broadcast(floats(2), shape) : Tensor(DType::f32, shape);
    return multiply(gemm, floats(0), floats(1), addend);
  }

  Tensor operator()(const MatMul&) const {
    const std::int64_t features = in[1].shape[0];
    const std::int64_t rows = tensor(0).size() / features;
    const Tensor zeros(DType::f32, {rows, shape.back()});
    return multiply({}, floats(0).reshaped({rows, features}), floats(1), zeros).reshaped(shape);
  }

  Tensor operator()(const BatchNorm& norm) const {
    return normalize(floats(0), {floats(1), floats(2), floats(3), floats(4)}, norm.epsilon);
  }

  Tensor operator()(const Unary auto& op) const {
    std::vector<double> parameters;
    for (std::size_t i = 1; i < in.size(); ++i)
      parameters.push_back(read_element(tensor(i).bytes().data(), in[i].type, 0));
    return map_elements(op, floats(0), parameters);
  }

  Tensor operator()(const Binary auto& op) const {
    return combine_elements(op, broadcast(floats(0), shape), broadcast(floats(1), shape));
  }

  Tensor operator()(const Transpose& op) const {
    return transpose(tensor(0), permutation_of(op, shape.size()), shape);
  }

  Tensor operator()(const MaxPool& op) const {
    return pool(floats(0), resolve_window(op.window, in[0].shape), Reduction::max, shape);
  }

  Tensor operator()(const AveragePool& op) const {
    return pool(floats(0), resolve_window(op.window, in[0].shape),
                op.count_padding ? Reduction::mean_with_padding : Reduction::mean, shape);
  }

  Tensor operator()(const Quantize& op) const {
    return quantize(floats(0), scaling(op.axis), type);
  }

  Tensor operator()(const Dequantize& op) const { return dequantize(tensor(0), scaling(op.axis)); }

  Tensor operator()(const ShapeOf& op) const {
    return from_integers(type, shape, selected_extents(op, in[0].shape));
  }

  Tensor operator()(const Gather& op) const {
    return gather(tensor(0), integers_of(tensor(1)), resolve_axis(op.axis, in[0].shape.size()),
                  shape);
  }

  Tensor operator()(const Concat& op) const {
    std::vector<Tensor> parts;
    for (std::size_t i = 0; i < in.size(); ++i) parts.push_back(tensor(i));
    return concatenate(parts, resolve_axis(op.axis, shape.size()), shape);
  }

  const Tensor& tensor(std::size_t input) const {
    const std::optional<Tensor>& elements = in[input].constant;
    if (!elements) bug("an operator is evaluated on unknown elements");
    return *elements;
  }

  Tensor floats(std::size_t input) const { return converted(tensor(input), DType::f32); }

  Tensor pool_globally(Reduction reduction) const {
    return pool(floats(0), global_window(in[0].shape), reduction, shape);
  }

  Scaling scaling(std::int64_t axis) const {
    Scaling result{floats(1), std::vector<std::int64_t>(tensor(1).size()), axis};
    for (std::int64_t i = 0; in.size() > 2 && i < tensor(2).size(); ++i)
      result.zero_points[i] =
          static_cast<std::int64_t>(read_element(tensor(2).bytes().data(), in[2].type, i));
    return result;
  }
};

}  // namespace

Tensor evaluate(const Op& op, const Operands& inputs) {
  const DType type = infer_type(op, inputs);
  const Shape shape = infer_shape(op, inputs);
  if (element_count(shape) == 0) return {type, shape};
  return converted(std::visit(Evaluator{inputs, type, shape}, op), type);
}

}  // namespace qfuse::graph::reference
