#include "report/summary.h"

#include <algorithm>
#include <array>

#include "core/elements.h"
#include "core/format.h"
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

std::string_view kind_of(const plan::Stage& stage) {
  if (plan::is_phase(stage)) return "transposed_convolution";
  if (const auto* conv = stage.as<plan::Convolution>())
    return is_gemm(*conv) ? "gemm" : "convolution";
  if (const auto* pooling = stage.as<plan::Pooling>())
    return pooling->kind == plan::Pooling::Kind::max ? "max_pool" : "average_pool";
  if (const auto* reduction = stage.as<plan::Reduction>()) return reduction_name(*reduction);
  if (stage.as<plan::Ranking>()) return "top_k";
  if (stage.as<plan::Gather>()) return "gather";
  if (stage.as<plan::MatrixProduct>()) return "matmul";
  if (stage.as<plan::Attention>() || stage.as<plan::LinearAttention>()) return "attention";
  if (stage.as<plan::Scatter>()) return "scatter";
  if (stage.as<plan::CumSum>()) return "cumsum";
  if (stage.as<plan::Positions>()) return "positions";
  if (stage.as<plan::Suppress>()) return "nms";
  if (stage.as<plan::Custom>()) return "custom";
  if (stage.as<plan::GridSample>()) return "grid_sample";
  if (stage.as<plan::WeightedSamples>()) return "deformable_attention";
  if (stage.as<plan::PoolRegions>()) return "roi_align";
  if (stage.as<plan::FitFrame>()) return "fit_frame";
  if (stage.as<plan::Integers>()) return "integers";
  return stage.as<plan::Resampling>() ? "resampling" : "pointwise";
}

/// The first that does more than convert.
const plan::Stage& main_stage(const plan::Layer& layer) {
  for (const plan::Stage& stage : layer.stages)
    if (!stage.as<plan::Pointwise>()) return stage;
  return layer.head();
}

}  // namespace

std::string_view kind_of(const plan::Layer& layer) {
  return layer.kind.empty() ? kind_of(main_stage(layer)) : layer.kind;
}

std::string precision_of(const plan::Layer& layer) {
  std::string precisions;
  for (const plan::Stage& stage : layer.stages) {
    const auto* conv = stage.as<plan::Convolution>();
    if (conv && precisions.find(precision_of(conv->operand_type)) == std::string::npos)
      precisions +=
          formatted("{}{}", precisions.empty() ? "" : "+", precision_of(conv->operand_type));
  }
  if (!precisions.empty()) return precisions;
  const auto* pool = layer.as<plan::Pooling>();
  return std::string(precision_of(pool && pool->reads_sums ? DType::i8 : layer.input().type));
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
  return formatted("{} of {} phases", layer.stages.size(),
                   plan::volume(layer.first_output().phase->step));
}

std::string describe_window(const plan::Layer& layer) {
  if (const auto* pooling = main_stage(layer).as<plan::Pooling>()) return describe(pooling->window);
  std::vector<std::string> windows;
  for (const plan::Stage& stage : layer.stages)
    if (const auto* conv = stage.as<plan::Convolution>(); conv && !is_gemm(*conv))
      windows.push_back(describe(*conv));
  if (windows.empty()) return "-";
  return layer.is_side_by_side() ? windows.front() : join(windows, " + ");
}

}  // namespace qfuse::report
