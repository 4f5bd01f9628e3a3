#include "plan/choices/merged_phases.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "core/format.h"
#include "plan/branches.h"
#include "plan/choices/parallel.h"
#include "plan/taps.h"

namespace qfuse::plan {
namespace {

const Window& phase_window(const Layer& phase) { return geometry_of(phase).window; }

std::vector<Layer> merged_by_window(std::span<const Layer> phases) {
  std::vector<std::vector<Layer>> sets;
  for (const Layer& phase : phases) {
    const auto set = std::ranges::find_if(sets, [&](const std::vector<Layer>& others) {
      return others.size() < kMostBranches && phase_window(others.front()) == phase_window(phase);
    });
    (set == sets.end() ? sets.emplace_back() : *set).push_back(phase);
  }
  std::vector<Layer> layers;
  for (const std::vector<Layer>& set : sets) {
    layers.push_back(set.size() == 1 ? set.front() : in_parallel(set));
    layers.back().name = set.front().name;
  }
  return layers;
}

/// Over the least window that holds those of all the phases of its size.
Layer widened_phase(Layer phase, std::span<const Layer> phases) {
  const Window own = phase_window(phase);
  Window window{.input = own.input, .output = own.output};
  std::array<TapSources, 3> sources;
  for (std::size_t axis = 0; axis < sources.size(); ++axis) {
    std::int64_t& before = window.pad_before[axis];
    std::int64_t& after = window.pad_after[axis];
    for (const Layer& other : phases) {
      if (phase_window(other).output != own.output) continue;
      before = std::max(before, phase_window(other).pad_before[axis]);
      after = std::max(after, phase_window(other).pad_after[axis]);
    }
    window.kernel[axis] = before + own.input[axis] + after - own.output[axis] + 1;
    sources[axis].resize(window.kernel[axis]);
    for (std::int64_t tap = 0; tap < own.kernel[axis]; ++tap)
      sources[axis][before - own.pad_before[axis] + tap * own.dilation[axis]] = tap;
  }
  phase.operation = with_taps(geometry_of(phase), window, sources);
  return phase;
}

std::vector<Form> forms_of_phases(std::span<const Layer> phases) {
  std::vector<Form> forms{{{phases.begin(), phases.end()}}};
  const auto offer = [&](std::vector<Layer> layers) {
    if (layers.size() < forms.back().layers.size()) forms.push_back({std::move(layers), {0}});
  };
  offer(merged_by_window(phases));

  // The gaps of a dilated window would all become taps.
  const auto is_dilated = [](const Layer& phase) {
    return volume(phase_window(phase).dilation) > 1;
  };
  if (std::ranges::any_of(phases, is_dilated)) return forms;
  std::vector<Layer> widened;
  for (const Layer& phase : phases) widened.push_back(widened_phase(phase, phases));
  offer(merged_by_window(widened));
  return forms;
}

}  // namespace

std::vector<Choice> phase_choices(const Survey& survey) {
  const std::span<const Layer> layers = survey.plan.layers;
  std::vector<Choice> choices;
  for (std::size_t first = 0; first < layers.size(); ++first) {
    const Layer& layer = layers[first];
    const std::optional<Phase>& phase = layer.outputs.front().phase;
    if (!phase || phase->first != Spatial{}) continue;

    const OptionalFusion fusion{layer.nodes,
                                formatted("the phases of '{}' are not merged", layer.name),
                                formatted("the phases of '{}' are merged", layer.name)};
    Choice choice{.layers = std::vector<std::size_t>(volume(phase->step)),
                  .position = first,
                  .fusions = {fusion},
                  .forms = forms_of_phases(layers.subspan(first, volume(phase->step)))};
    std::iota(choice.layers.begin(), choice.layers.end(), first);
    if (choice.forms.size() == 1)
      survey.decline(fusion, "they differ in size or in their dilated windows",
                     "make the result's size a multiple of the stride, with no dilation");
    else if (!survey.options.allows(fusion::kParallel))
      survey.decline_disabled(fusion, fusion::kParallel);
    else
      choices.push_back(std::move(choice));
  }
  return choices;
}

}  // namespace qfuse::plan
