#include "plan/fuse/pyramid.h"

#include <algorithm>
#include <tuple>

#include "core/format.h"

namespace qfuse::plan {
namespace {

constexpr std::size_t kMostLevels = 8;

/// How far the window reaches from its centre, if the layer is only a max-pool within planes that
/// keeps their size.
std::optional<Spatial> reach_of(const Layer& layer) {
  const auto* pool = layer.as<Pooling>();
  if (!pool || pool->kind != Pooling::Kind::max || layer.head().epilogue.steps.size() > 1 ||
      layer.outputs().size() > 1 || layer.first_output().type != layer.input().type)
    return std::nullopt;
  const Window& window = pool->window;
  const Spatial& reach = window.pad_before;
  if (window.kernel != Spatial{1, 2 * reach[1] + 1, 2 * reach[2] + 1} || reach[0] != 0 ||
      window.output != window.input || volume(window.stride) > 1 || volume(window.dilation) > 1)
    return std::nullopt;
  return reach;
}

struct Level {
  Spatial reach;  ///< In the input of the pyramid.
  std::size_t layer;

  auto operator<=>(const Level&) const = default;
};

/// The pools that start from the input of the one at `first`, smallest window first.
std::vector<Level> levels_from(const Survey& survey, std::size_t first,
                               const std::vector<bool>& claimed) {
  const std::vector<Layer>& layers = survey.plan.layers;
  std::vector<Level> levels;
  const auto add_readers = [&](const View& view, Spatial reached) {
    for (const std::size_t reader : survey.traffic[view.buffer].readers) {
      const View& input = layers[reader].input();
      const std::optional<Spatial> reach = reach_of(layers[reader]);
      if (reach && !claimed[reader] && reader >= first && levels.size() < kMostLevels &&
          std::tie(input.offset, input.extent, input.stride) ==
              std::tie(view.offset, view.extent, view.stride))
        levels.push_back({{0, reached[1] + (*reach)[1], reached[2] + (*reach)[2]}, reader});
    }
  };
  add_readers(layers[first].input(), {});
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows
  for (std::size_t next = 0; next < levels.size(); ++next)
    add_readers(layers[levels[next].layer].first_output(), levels[next].reach);
  std::ranges::sort(levels);
  const auto width = [](const Level& level) { return level.reach[2]; };
  return std::ranges::is_sorted(levels, {}, width) ? levels : std::vector<Level>{};
}

Match pyramid_of(const Plan& plan, std::size_t first, const std::vector<Level>& levels) {
  Match match{.position = first, .forms = {{}}};
  for (const Level& level : levels) {
    match.layers.push_back(level.layer);
    match.forms.front().layers.push_back(plan.layers[level.layer]);
  }
  Layer fused = in_sequence(match.forms.front().layers);
  match.fusions = {{fused.nodes(), formatted("the max-pools '{}' are not one layer", fused.name),
                    formatted("the max-pools '{}' are one layer", fused.name)}};
  match.forms.push_back({{std::move(fused)}, {0}});
  return match;
}

}  // namespace

std::vector<Match> pyramid_matches(const Survey& survey) {
  std::vector<Match> matches;
  std::vector<bool> claimed(survey.plan.layers.size());
  for (std::size_t first = 0; first < claimed.size(); ++first) {
    if (claimed[first] || !reach_of(survey.plan.layers[first])) continue;
    const std::vector<Level> levels = levels_from(survey, first, claimed);
    if (levels.size() < 2) continue;
    for (const Level& level : levels) claimed[level.layer] = true;
    Match match = pyramid_of(survey.plan, first, levels);
    if (survey.options.allows(fusion::kPyramid))
      matches.push_back(std::move(match));
    else
      survey.decline_disabled(match.fusions.front(), fusion::kPyramid);
  }
  return matches;
}

}  // namespace qfuse::plan
