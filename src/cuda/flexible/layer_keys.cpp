#include "cuda/flexible/layer_keys.h"

#include <algorithm>

#include "core/hash.h"
#include "cuda/device/fragments/borders.h"
#include "cuda/flexible/sized_source.h"
#include "cuda/jit/epilogue_code.h"
#include "cuda/jit/source.h"

namespace qfuse::cuda {

std::string key_without_sizes(const plan::Layer& layer) {
  return fingerprint(SizedSource(describe_sample(layer)).outline) + layer.name;
}

void ConstantKeys::remember_weights(const plan::Layer& layer) {
  for (const plan::Stage& stage : layer.stages)
    if (const auto* conv = stage.as<plan::Convolution>())
      known_.emplace(conv->weights.bytes().data(),
                     Weights{conv->weights, fingerprint_of(conv->weights)});
}

std::string ConstantKeys::fingerprint_of(const Tensor& weights) const {
  const auto known = known_.find(weights.bytes().data());
  return known != known_.end() && known->second.elements.bytes().size() == weights.bytes().size()
             ? known->second.fingerprint
             : fingerprint(weights.bytes());
}

std::optional<std::string> ConstantKeys::of(const plan::Layer& layer) const {
  if (std::ranges::none_of(layer.stages, &plan::Stage::as<plan::Convolution>)) return std::nullopt;
  std::string parts;
  const auto add = [&](const auto& numbers) {
    parts += fingerprint(std::as_bytes(std::span(numbers)));
  };
  for (const plan::Stage& stage : layer.stages) {
    const EpilogueCode code = translate_epilogue(stage);
    add(code.scalars);  // The lookups follow from them.
    for (const std::vector<float>& table : code.tables) add(table);
    if (const auto* conv = stage.as<plan::Convolution>()) {
      parts += fingerprint_of(conv->weights);
      add(conv->weight_zero_points);
      add(conv->channel_zero_points);
      add(conv->window.pad_before);
      parts += std::to_string(conv->input_zero_point);
      if (conv->input_zero_point != 0)
        for (const bool is_inside : taps_inside(conv->window)) parts += is_inside ? '+' : '-';
    } else if (!stage.as<plan::Pointwise>() && !stage.as<plan::PartialSums>() &&
               !stage.as<plan::Pooling>() && !plan::standardizes_pixels(stage)) {
      return std::nullopt;
    }
  }
  return fingerprint(parts);
}

}  // namespace qfuse::cuda
