#include "cuda/device/convolution_stages.h"

#include <algorithm>

#include "plan/ir/overlap.h"

namespace qfuse::cuda {
namespace {

bool is_plain_max_pool(const plan::Stage& stage) {
  const auto* pool = stage.as<plan::Pooling>();
  return pool && pool->kind == plan::Pooling::Kind::max && stage.epilogue.steps.size() == 1;
}

}  // namespace

Branches branches_of(const plan::Layer& layer) {
  const auto convolves = [](const plan::Stage& stage) { return stage.as<plan::Convolution>(); };
  const auto first = std::ranges::find_if(layer.stages, convolves);
  const auto is_branch = [&](const plan::Stage& stage) {
    return convolves(stage) && plan::same_elements(stage.input, first->input);
  };
  return {first, std::find_if_not(first, layer.stages.end(), is_branch)};
}

std::optional<ConvolutionStages> as_convolution(const plan::Layer& layer) {
  ConvolutionStages found{.branches = branches_of(layer)};
  if (found.branches.empty()) return std::nullopt;
  const std::int64_t before = index_of(found.branches.front(), layer);
  if (before > 0) {
    const auto conversion = plan::as_conversion(layer.head(), found.conv());
    if (before > 1 || !conversion || layer.head().outputs.size() > 1 ||
        layer.head().outputs.front().is_stored || found.branches.size() > 1)
      return std::nullopt;
    found.conversion = *conversion;
  }
  for (const plan::Stage& stage : std::span(layer.stages).subspan(before + found.branches.size())) {
    if (is_plain_max_pool(stage) && !found.max_pool)
      found.max_pool = stage.as<plan::Pooling>()->window;
    else if (!plan::gives_parts(stage))
      return std::nullopt;
    else
      (stage.as<plan::PartialSums>() ? found.gathers_sums : found.gathers_moments) = true;
  }
  return found;
}

bool gathers_moments(const plan::Layer& layer) {
  const plan::Stage& last = layer.stages.back();
  return layer.stages.size() > 1 && last.as<plan::Reduction>() && plan::gives_parts(last);
}

bool converts_or_pools(const plan::Layer& layer) {
  return layer.input().type != geometry_of(layer).operand_type ||
         std::ranges::any_of(layer.stages, is_plain_max_pool);
}

bool narrows_its_input(const plan::Layer& layer) {
  const plan::View& input = layer.input();
  return geometry_of(layer).operand_type == DType::f16 && input.type != DType::f16 &&
         input.is_narrowed;
}

}  // namespace qfuse::cuda
