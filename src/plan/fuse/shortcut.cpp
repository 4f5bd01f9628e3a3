#include "plan/fuse/shortcut.h"

#include <algorithm>
#include <utility>

#include "core/format.h"
#include "plan/fuse/parallel.h"
#include "plan/ir/overlap.h"

namespace qfuse::plan {
namespace {

constexpr std::string_view kShortcutKind = "shortcut";

bool is_whole_convolution(const Stage& stage) {
  return stage.as<Convolution>() && !is_phase(stage);
}

bool has_one_group(const Stage& stage) { return stage.as<Convolution>()->groups == 1; }

bool has_one_tap(const Stage& stage) { return volume(stage.as<Convolution>()->window.kernel) == 1; }

/// The stage of `writer` that computes nothing but `operand` for `reader`, from another input.
const Stage* shortcut_in(const Layer& writer, const View& operand, const Stage& reader) {
  if (writer.stages.size() > 1 && !writer.is_side_by_side()) return nullptr;
  for (const Stage& stage : writer.stages)
    if (is_whole_convolution(stage) && stage.operands.empty() && stage.outputs.size() == 1 &&
        same_elements(stage.outputs.front(), operand) && !same_elements(stage.input, reader.input))
      return &stage;
  return nullptr;
}

/// A layer of parallel convolutions gives up only the shortcut.
std::vector<Layer> what_is_left(const Layer& writer, const Stage& shortcut) {
  std::vector<Layer> siblings;
  for (const Stage& stage : writer.stages)
    if (&stage != &shortcut) siblings.emplace_back(stage);
  return siblings.empty() ? siblings : std::vector{in_parallel(siblings)};
}

std::optional<Match> match_of(const Survey& survey, std::size_t position, const View& operand) {
  const Plan& plan = survey.plan;
  const Traffic& traffic = survey.traffic[operand.buffer];
  if (!traffic.writer || traffic.readers.size() > 1 ||
      plan.buffers[operand.buffer].role != Buffer::Role::arena)
    return std::nullopt;
  const Layer& writer = plan.layers[*traffic.writer];
  const Layer& reader = plan.layers[position];
  const Stage* stage = shortcut_in(writer, operand, reader.head());
  if (stage == nullptr) return std::nullopt;
  const Layer shortcut = *stage;
  for (std::size_t between = *traffic.writer + 1; between < position; ++between)
    if (writes_into(plan.layers[between], shortcut)) return std::nullopt;

  const OptionalFusion fusion{
      .nodes = heads_of({&shortcut}),
      .when_missed =
          formatted("the shortcut '{}' is not fused into '{}'", shortcut.name, reader.name),
      .when_kept = formatted("the shortcut '{}' is fused into '{}'", shortcut.name, reader.name),
      .absorbs = heads_of({&shortcut})};
  if (!survey.options.allows(fusion::kShortcut))
    return survey.decline_disabled(fusion, fusion::kShortcut);
  if (!has_one_group(*stage) || !has_one_group(reader.head()))
    return survey.decline(fusion, "one of them has several groups", "give both one group");
  if (!has_one_tap(*stage) && !has_one_tap(reader.head()))
    return survey.decline(fusion, "both have several taps", "make the shortcut a 1x1 convolution");
  std::vector<Layer> fused = what_is_left(writer, *stage);
  fused.push_back(in_pipeline({shortcut, reader}, kShortcutKind));
  return Match{.layers = {*traffic.writer, position},
               .position = position,
               .fusions = {fusion},
               .forms = {{{writer, reader}}, {std::move(fused), {0}}},
               .only_delays = true};
}

}  // namespace

std::vector<Match> shortcut_matches(const Survey& survey) {
  return survey.at_each_layer([&](std::size_t position) -> std::optional<Match> {
    const Layer& reader = survey.plan.layers[position];
    if (reader.stages.size() > 1 || !is_whole_convolution(reader.head())) return std::nullopt;
    for (const View& operand : reader.head().operands)
      if (std::optional<Match> match = match_of(survey, position, operand)) return match;
    return std::nullopt;
  });
}

}  // namespace qfuse::plan
