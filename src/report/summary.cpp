#include "report/summary.h"

#include <algorithm>
#include <array>

#include "core/elements.h"
#include "core/format.h"
#include "plan/ir/branches.h"
#include "report/text.h"

namespace qfuse::report {
namespace {

constexpr plan::Spatial kOnes{1, 1, 1};

std::size_t spatial_rank(const plan::Spatial& size) {
  return size.end() - std::ranges::find_if(size, [](std::int64_t extent) { return extent != 1; });
}

Shape last_axes(const plan::Spatial& size, std::size_t rank) {
  return {size.end() - rank, size.end()};
}

std::string describe(const plan::Window& window) {
  const std::size_t rank =
      std::max({spatial_rank(window.input), spatial_rank(window.kernel), std::size_t{1}});
  std::string text = to_string(last_axes(window.kernel, rank));
  const Shape strides = last_axes(window.stride, rank);
  if (std::ranges::count(strides, strides.front()) != std::ssize(strides))
    text += "/" + to_string(strides);
  else if (strides.front() != 1)
    text += formatted("/{}", strides.front());
  return text;
}

std::string describe(const plan::Convolution& conv) {
  return describe(conv.window) + (conv.groups > 1 ? formatted(" g{}", conv.groups) : "");
}

bool is_gemm(const plan::Convolution& conv) {
  const plan::Window& window = conv.window;
  return window.input == kOnes && window.kernel == kOnes && window.output == kOnes &&
         conv.groups == 1;
}

std::string_view reduction_name(const plan::Reduction& reduction) {
  if (reduction.gives_statistics()) return "statistics";
  if (reduction.kind == plan::Reduction::Kind::standardize) return "normalization";
  return reduction.keeps_extents() ? "softmax" : "reduction";
}

}  // namespace

std::string_view kind_of(const plan::Layer& layer) {
  if (plan::is_phase(layer)) return "transposed_convolution";
  if (plan::is_parallel(layer)) return kind_of(layer.parts.front());
  if (plan::is_chain(layer)) return "chain";
  if (const auto* conv = std::get_if<plan::Convolution>(&layer.operation))
    return is_gemm(*conv) ? "gemm" : "convolution";
  if (const auto* pooling = std::get_if<plan::Pooling>(&layer.operation))
    return pooling->kind == plan::Pooling::Kind::max ? "max_pool" : "average_pool";
  if (const auto* reduction = std::get_if<plan::Reduction>(&layer.operation))
    return reduction_name(*reduction);
  if (std::holds_alternative<plan::Ranking>(layer.operation)) return "top_k";
  if (std::holds_alternative<plan::Gather>(layer.operation)) return "gather";
  if (std::holds_alternative<plan::MatrixProduct>(layer.operation)) return "matmul";
  if (std::holds_alternative<plan::Integers>(layer.operation)) return "integers";
  if (std::holds_alternative<plan::Excitation>(layer.operation)) return "excitation";
  if (std::holds_alternative<plan::Pyramid>(layer.operation)) return "max_pool";
  if (std::holds_alternative<plan::Resampling>(layer.operation)) return "resampling";
  return std::holds_alternative<plan::Separable>(layer.operation) ? "separable" : "pointwise";
}

std::string precision_of(const plan::Layer& layer) {
  std::string precisions;
  for (const plan::Layer& part : layer.parts.empty() ? std::span(&layer, 1) : layer.parts) {
    const auto* conv = std::get_if<plan::Convolution>(&part.operation);
    if (conv && precisions.find(precision_of(conv->operand_type)) == std::string::npos)
      precisions +=
          formatted("{}{}", precisions.empty() ? "" : "+", precision_of(conv->operand_type));
  }
  if (!precisions.empty()) return precisions;
  const auto* pool = std::get_if<plan::Pooling>(&layer.operation);
  return std::string(precision_of(pool && pool->reads_sums ? DType::i8 : layer.input.type));
}

std::string_view precision_of(DType type) {
  if (is_integer_code(type)) return "int8";
  if (is_float8(type)) return "fp8";
  if (type == DType::bf16) return "bf16";
  return type == DType::f16 ? "fp16" : "fp32";
}

bool adds_bias(const plan::Epilogue& epilogue) {
  return std::ranges::any_of(epilogue.steps, [](const plan::Step& step) {
    const auto* affine = std::get_if<plan::Affine>(&step);
    return affine && std::ranges::count(affine->bias, 0.0F) != std::ssize(affine->bias);
  });
}

std::string_view activation_of(const plan::Epilogue& epilogue) {
  // In the order of Curve::Function.
  static constexpr std::array<std::string_view, 8> kCurves{"sigmoid", "swish", "tanh",     "erf",
                                                           "gelu",    "gelu",  "softplus", "mish"};
  std::string_view name = "none";
  for (const plan::Step& step : epilogue.steps) {
    if (const auto* activate = std::get_if<plan::Activate>(&step))
      name = activate->function == plan::Activation::relu ? "relu" : "clip";
    if (std::holds_alternative<plan::Clamp>(step)) name = "clip";
    if (std::holds_alternative<plan::Leak>(step)) name = "leaky_relu";
    if (const auto* curve = std::get_if<plan::Curve>(&step))
      name = kCurves.at(static_cast<std::size_t>(curve->function));
  }
  return name;
}

Shape shape_of(const plan::View& view) {
  Shape shape = last_axes(view.extent.spatial, spatial_rank(view.extent.spatial));
  shape.insert(shape.begin(), {view.extent.batch, view.extent.channels});
  return shape;
}

std::string describe_phases(const plan::Layer& layer) {
  return formatted("{} of {} phases", plan::branches_of(layer).size(),
                   plan::volume(layer.outputs.front().phase->step));
}

std::string describe_window(const plan::Layer& layer) {
  if (plan::is_parallel(layer)) return describe_window(layer.parts.front());
  if (plan::is_chain(layer)) {
    std::vector<std::string> windows;
    for (const plan::Layer& part : plan::convolutions_of(layer))
      windows.push_back(describe(plan::geometry_of(part)));
    return join(windows, " + ");
  }
  if (const auto* pooling = std::get_if<plan::Pooling>(&layer.operation))
    return describe(pooling->window);
  if (const auto* pair = std::get_if<plan::Separable>(&layer.operation))
    return formatted("{} + {}", describe(pair->depthwise), describe(pair->pointwise));
  if (const auto* block = std::get_if<plan::Excitation>(&layer.operation); block && block->pool)
    return describe(block->pool->window);
  const auto* conv = std::get_if<plan::Convolution>(&layer.operation);
  if (!conv || is_gemm(*conv)) return "-";
  return describe(*conv);
}

}  // namespace qfuse::report
