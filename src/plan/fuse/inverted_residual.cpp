#include "plan/fuse/inverted_residual.h"

#include <algorithm>
#include <utility>

#include "core/format.h"
#include "plan/fuse/separable.h"

namespace qfuse::plan {
namespace {

constexpr std::string_view kInvertedResidualKind = "inverted_residual";

/// The first layer that reads an output of `layer` with a 2D depthwise convolution, perhaps beside
/// the sums for a pool.
std::optional<std::size_t> depthwise_reader(const Survey& survey, const Layer& layer) {
  for (const View& output : layer.outputs())
    for (const std::size_t reader : survey.traffic[output.buffer].readers) {
      const Layer& next = survey.plan.layers[reader];
      const auto* conv = next.head().as<Convolution>();
      if (conv && is_depthwise(*conv) && is_flat(conv->window) && !is_phase(next.head()) &&
          (next.stages.size() == 1 || next.stages.back().as<PartialSums>()) &&
          reads_as_written(next.input(), output))
        return reader;
    }
  return std::nullopt;
}

/// Adds the forms with the 1x1 convolution after the depthwise one. The separable form is among
/// them, because its own match lies within this one and would not be priced.
void extend(Match& match, const Match& separable) {
  const Layer first = match.forms.front().layers.front();
  const Layer& last = separable.forms.front().layers.back();
  const Layer pair = match.forms.back().layers.front();
  for (Form& form : match.forms) form.layers.push_back(last);
  match.layers.push_back(separable.position);
  match.position = separable.position;
  match.fusions.push_back(separable.fusions.front());
  match.forms.push_back({{first, separable.forms.back().layers.front()}, {1}});
  match.forms.push_back({{in_pipeline({pair, last}, kInvertedResidualKind)}, {0, 1}});
}

std::optional<Match> inverted_residual_at(const Survey& survey, std::size_t position) {
  const Layer& first = survey.plan.layers[position];
  const Convolution* widening = whole_convolution(first);
  if (!widening || !is_per_pixel(*widening) || widening->filters() < widening->channels_per_group())
    return std::nullopt;
  const std::optional<std::size_t> reader = depthwise_reader(survey, first);
  if (!reader) return std::nullopt;
  const Layer& second = survey.plan.layers[*reader];

  const OptionalFusion fusion{
      joined(first.nodes(), second.head().nodes),
      formatted("'{}' is not fused with the depthwise '{}'", first.name, second.name),
      formatted("'{}' is fused with the depthwise '{}'", first.name, second.name)};
  if (!survey.options.allows(fusion::kInvertedResidual))
    return survey.decline_disabled(fusion, fusion::kInvertedResidual);
  if (!survey.has_one_reader(first))
    return survey.decline(fusion, "the tensor between them is also needed elsewhere",
                          "let only the depthwise convolution read it");
  if (!first.operands().empty())
    return survey.decline(fusion, "the 1x1 convolution's layer also reads a second tensor",
                          "none: that tensor would be read again for each tile's border");
  if (!second.operands().empty() ||
      std::ranges::count_if(second.head().outputs, &View::is_stored) > 1)
    return survey.decline(fusion, "the depthwise layer reads a second tensor, or writes one",
                          "let it have one input, and one quantization of its result");

  Match match{
      .layers = {position, *reader},
      .position = *reader,
      .fusions = {fusion},
      .forms = {{{first, second}}, {{in_pipeline({first, second}, kInvertedResidualKind)}, {0}}}};
  const std::optional<Match> separable = separable_match(survey, *reader);
  if (separable && survey.plan.layers[separable->position].stages.size() == 1)
    extend(match, *separable);
  return match;
}

}  // namespace

std::vector<Match> inverted_residual_matches(const Survey& survey) {
  return survey.at_each_layer(
      [&](std::size_t position) { return inverted_residual_at(survey, position); });
}

}  // namespace qfuse::plan
