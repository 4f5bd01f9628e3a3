#include "plan/fuse/merged_phases.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <span>

#include "core/format.h"
#include "plan/fuse/parallel.h"
#include "plan/ir/taps.h"

namespace qfuse::plan {
namespace {

const Window& phase_window(const Layer& phase) { return phase.as<Convolution>()->window; }

std::vector<Layer> merged_by_window(std::span<const Layer> phases) {
  std::vector<std::vector<Layer>> sets;
  for (const Layer& phase : phases) {
    const auto set = std::ranges::find(
        sets, phase_window(phase), [](const auto& others) { return phase_window(others.front()); });
    (set == sets.end() ? sets.emplace_back() : *set).push_back(phase);
  }
  std::vector<Layer> layers;
  for (const std::span<const Layer> set : sets)
    for (std::size_t first = 0; first < set.size(); first += kMostBranches) {
      const auto some = set.subspan(first, std::min(kMostBranches, set.size() - first));
      layers.push_back(some.size() == 1 ? some.front() : in_parallel({some.begin(), some.end()}));
      layers.back().name = some.front().name;
    }
  return layers;
}

/// Each phase over the least window that holds those of all phases of its size. None is dilated.
std::vector<Layer> widened_phases(std::span<const Layer> phases) {
  std::map<Spatial, Window> windows;
  for (const Layer& phase : phases) {
    const Window& own = phase_window(phase);
    Window& wide = windows.try_emplace(own.output, own).first->second;
    for (std::size_t axis = 0; axis < own.kernel.size(); ++axis) {
      wide.pad_before[axis] = std::max(wide.pad_before[axis], own.pad_before[axis]);
      wide.pad_after[axis] = std::max(wide.pad_after[axis], own.pad_after[axis]);
      wide.kernel[axis] =
          wide.pad_before[axis] + own.input[axis] + wide.pad_after[axis] - own.output[axis] + 1;
    }
  }
  std::vector<Layer> widened;
  for (const Layer& phase : phases) {
    const Window& own = phase_window(phase);
    const Window& wide = windows.at(own.output);
    std::array<TapSources, 3> sources;
    for (std::size_t axis = 0; axis < sources.size(); ++axis) {
      sources[axis].resize(wide.kernel[axis]);
      for (std::int64_t tap = 0; tap < own.kernel[axis]; ++tap)
        sources[axis][wide.pad_before[axis] - own.pad_before[axis] + tap] = tap;
    }
    widened.emplace_back(phase).stages.front().operation =
        with_taps(*phase.as<Convolution>(), wide, sources);
  }
  return widened;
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
  if (std::ranges::none_of(phases, is_dilated)) offer(merged_by_window(widened_phases(phases)));
  return forms;
}

}  // namespace

std::vector<Match> phase_matches(const Survey& survey) {
  const std::span<const Layer> layers = survey.plan.layers;
  std::vector<Match> matches;
  for (std::size_t first = 0; first < layers.size(); ++first) {
    const Layer& layer = layers[first];
    const std::optional<Phase>& phase = layer.first_output().phase;
    if (!phase || phase->first != Spatial{}) continue;
    const auto is_apart = [](const Layer& each) {
      return each.as<Convolution>() && is_phase(each.head());
    };
    const auto rest = layers.subspan(first);
    if (std::ranges::find_if_not(rest, is_apart) - rest.begin() < volume(phase->step)) continue;

    const OptionalFusion fusion{layer.nodes(),
                                formatted("the phases of '{}' are not merged", layer.name),
                                formatted("the phases of '{}' are merged", layer.name)};
    Match match{.layers = std::vector<std::size_t>(volume(phase->step)),
                .position = first,
                .fusions = {fusion},
                .forms = forms_of_phases(layers.subspan(first, volume(phase->step)))};
    std::iota(match.layers.begin(), match.layers.end(), first);
    if (match.forms.size() == 1)
      survey.decline(fusion, "they differ in size or in their dilated windows",
                     "make the result's size a multiple of the stride, with no dilation");
    else if (!survey.options.allows(fusion::kParallel))
      survey.decline_disabled(fusion, fusion::kParallel);
    else
      matches.push_back(std::move(match));
  }
  return matches;
}

}  // namespace qfuse::plan
