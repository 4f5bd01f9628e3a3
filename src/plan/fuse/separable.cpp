#include "plan/fuse/separable.h"

#include <algorithm>
#include <utility>

#include "core/format.h"

namespace qfuse::plan {
namespace {

/// A 1x1 convolution, and another that reads its result.
bool is_chain_of_two(const Layer& layer) {
  const auto is_link = [](const Stage& stage) {
    return stage.as<Convolution>() && is_per_pixel(*stage.as<Convolution>());
  };
  return layer.stages.size() == 2 && layer.source_of(layer.stages.back()) &&
         std::ranges::all_of(layer.stages, is_link);
}

/// The first layer that reads an output of `layer` with a convolution of one tap.
std::optional<std::size_t> one_tap_reader(const Survey& survey, const Layer& layer) {
  for (const View& output : layer.outputs())
    for (const std::size_t reader : survey.traffic[output.buffer].readers) {
      const Layer& next = survey.plan.layers[reader];
      const Convolution* conv =
          is_chain_of_two(next) ? next.head().as<Convolution>() : whole_convolution(next);
      if (conv && volume(conv->window.kernel) == 1 && reads_as_written(next.input(), output))
        return reader;
    }
  return std::nullopt;
}

}  // namespace

std::optional<Match> separable_match(const Survey& survey, std::size_t position) {
  const Layer& first = survey.plan.layers[position];
  const Convolution* depthwise = first.stages.back().as<Convolution>();
  if (!depthwise || is_phase(first.head()) || !is_depthwise(*depthwise)) return std::nullopt;
  // Siblings cannot join, and an inverted residual was priced with its last convolution already.
  if (first.stages.size() > 1 && first.head().as<Convolution>()) return std::nullopt;
  const std::optional<std::size_t> reader = one_tap_reader(survey, first);
  if (!reader) return std::nullopt;
  const Layer& second = survey.plan.layers[*reader];
  const Convolution& pointwise = *second.head().as<Convolution>();

  const OptionalFusion fusion{
      joined(first.nodes(), second.nodes()),
      formatted("the depthwise '{}' is not fused with '{}'", first.name, second.name),
      formatted("the depthwise '{}' is fused with '{}'", first.name, second.name)};
  if (!survey.options.allows(fusion::kSeparable))
    return survey.decline_disabled(fusion, fusion::kSeparable);
  if (!survey.has_one_reader(first))
    return survey.decline(fusion, "the tensor between them is also needed elsewhere",
                          "let only the 1x1 convolution read it");
  if (!first.operands().empty())
    return survey.decline(fusion, "the depthwise layer also reads a second tensor",
                          "combine that tensor with the 1x1 convolution's result instead");
  if (pointwise.groups > 1)
    return survey.decline(fusion, formatted("the 1x1 convolution has {} groups", pointwise.groups),
                          "write it as one group, with zeros among its weights");
  if (!is_per_pixel(pointwise))
    return survey.decline(fusion, "the 1x1 convolution has a stride or padding",
                          "give the stride and the padding to the depthwise convolution");
  if (first.stages.size() > 1 || !first.input().has_pixel_pitch())
    return survey.decline(fusion, "the depthwise layer reads a model input in place",
                          formatted("disable {}", fusion::kInputConversion));

  // The 1x1 convolution's operands may be computed between the two.
  return Match{.layers = {position, *reader},
               .position = *reader,
               .fusions = {fusion},
               .forms = {{{first, second}}, {{in_pipeline({first, second}, kSeparableKind)}, {0}}}};
}

std::vector<Match> separable_matches(const Survey& survey) {
  return survey.at_each_layer(
      [&](std::size_t position) { return separable_match(survey, position); });
}

}  // namespace qfuse::plan
