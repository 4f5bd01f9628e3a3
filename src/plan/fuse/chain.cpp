#include "plan/fuse/chain.h"

#include <algorithm>
#include <span>
#include <utility>

#include "core/elements.h"
#include "core/format.h"
#include "plan/fuse/separable.h"
#include "plan/ir/overlap.h"

namespace qfuse::plan {
namespace {

constexpr std::string_view kChainKind = "chain";
constexpr std::size_t kMostChained = 3;
/// A link's weights stay in shared memory, beside those of the others. After a norm there is no
/// limit, as several blocks divide the weights and each repeats the norm.
constexpr std::int64_t kMostLinkBytes = 128 << 10;
/// With so few pixels, the blocks of a cluster can share them and divide the weights.
constexpr std::int64_t kFewPixels = 1024;
constexpr std::int64_t kMostLinkBytesForFewPixels = 1 << 20;
/// An MLP's results stay in registers.
constexpr std::int64_t kMostMlpFilters = 256;
/// Bounds the search for a position.
constexpr std::size_t kFarthestLink = 8;

/// Positions in the plan, in rising order.
using Members = std::span<const std::size_t>;

/// A convolution, or several of one input.
bool can_be_chained(const Layer& layer) {
  const auto* conv = layer.head().as<Convolution>();
  return conv && !is_depthwise(*conv) && !is_phase(layer.head()) &&
         conv->operand_type != DType::f32 &&
         (layer.stages.size() == 1 || (layer.is_side_by_side() && is_per_pixel(*conv)));
}

/// A layout's conversion would read a sector for each element, and a vector gains nothing.
bool can_be_prologue(const Layer& layer) {
  const Axes& extent = layer.input().extent;
  const bool is_norm = layer.stages.size() == 1 && standardizes_pixels(layer.head());
  // Tokens are the samples of their layers.
  const std::int64_t pixels = volume(extent.spatial) * (is_norm ? extent.batch : 1);
  return (is_norm || layer.as<Pointwise>()) && !has_long_integers(layer) &&
         layer.input().has_pixel_pitch() && pixels > 1 &&
         std::ranges::all_of(layer.outputs(), &View::has_pixel_pitch);
}

/// As the pattern of excitations leaves it, with room for more links.
bool starts_with_prologue(const Layer& layer) {
  return layer.kind == kChainKind && layer.head().as<Pointwise>();
}

/// A depthwise and a 1x1 convolution, with room for one more.
bool is_separable(const Layer& layer) {
  return layer.kind == kSeparableKind && layer.stages.size() == 2;
}

std::int64_t weight_bytes(const Layer& layer) {
  std::int64_t bytes = 0;
  for (const Stage& branch : layer.stages)
    bytes += std::ssize(branch.as<Convolution>()->weights.bytes());
  return bytes;
}

std::int64_t most_link_bytes(const Survey& survey, const Layer& link) {
  const Axes& extent = link.input().extent;
  const bool has_few_pixels = extent.batch * volume(extent.spatial) <= kFewPixels;
  return has_few_pixels && !is_float8(link.input().type) &&
                 survey.options.allows(fusion::kWideChain)
             ? kMostLinkBytesForFewPixels
             : kMostLinkBytes;
}

/// Whether the two could run as an MLP, whose weights pass through shared memory in slices.
bool narrows_again(const Survey& survey, const Layer& source, const Layer& link) {
  const auto* wide = source.as<Convolution>();
  const auto* narrow = link.as<Convolution>();
  return wide && narrow && is_per_pixel(*wide) && source.operands().empty() &&
         survey.has_one_reader(source) && narrow->filters() <= kMostMlpFilters;
}

/// The member of which `link` reads one whole output.
const Layer* source_of(const Plan& plan, Members members, const Layer& link) {
  for (const std::size_t member : members)
    for (const Stage& stage : plan.layers[member].stages)
      for (const View& output : stage.outputs)
        if (output.is_stored && same_elements(output, link.input())) return &plan.layers[member];
  return nullptr;
}

bool has_operand_among(const Plan& plan, Members members, const Layer& link) {
  for (const std::size_t member : members)
    for (const View& output : plan.layers[member].outputs())
      for (const View& operand : link.operands())
        if (may_overlap(output, operand)) return true;
  return false;
}

OptionalFusion joint_of(const Layer& before, const Layer& link) {
  return {heads_of({&link}), formatted("'{}' is not chained to '{}'", link.name, before.name),
          formatted("'{}' is chained to '{}'", link.name, before.name),
          can_be_prologue(before) ? joined(heads_of({&before}), {before.name})
                                  : std::vector<std::string>{}};
}

/// The member in whose place all can run, without passing a layer that needs or feeds one.
std::optional<std::size_t> common_position(const Plan& plan, Members members) {
  const auto can_move = [&](std::size_t from, std::size_t to) {
    for (std::size_t other = std::min(from, to) + 1; other < std::max(from, to); ++other)
      if (!std::ranges::binary_search(members, other) &&
          writes_into(plan.layers[std::min(from, other)], plan.layers[std::max(from, other)]))
        return false;
    return true;
  };
  for (const std::size_t position : members)
    if (std::ranges::all_of(members, [&](std::size_t from) { return can_move(from, position); }))
      return position;
  return std::nullopt;
}

/// `members` and the layer at `next`, if that is a 1x1 convolution that continues them.
std::optional<std::vector<std::size_t>> extended(const Survey& survey,
                                                 std::vector<std::size_t> members,
                                                 std::size_t next) {
  const Plan& plan = survey.plan;
  const Layer& link = plan.layers[next];
  if (!can_be_chained(link) || !is_per_pixel(*link.head().as<Convolution>())) return std::nullopt;
  const Layer* source = source_of(plan, members, link);
  if (source == nullptr || (is_separable(*source) && link.stages.size() > 1)) return std::nullopt;

  const OptionalFusion joint = joint_of(*source, link);
  if (can_be_prologue(*source) && !survey.options.allows(fusion::kPrologue))
    return survey.decline_disabled(joint, fusion::kPrologue);
  const DType type =
      can_be_prologue(*source) ? link.input().type : source->stages.back().input.type;
  if (link.input().type != type && !(is_integer_code(link.input().type) && is_integer_code(type)))
    return survey.decline(joint, "they multiply different types", "quantize both in one format");
  if (weight_bytes(link) > most_link_bytes(survey, link) && !standardizes_pixels(source->head()) &&
      !narrows_again(survey, *source, link))
    return survey.decline(
        joint, formatted("its weights exceed {} KiB", most_link_bytes(survey, link) >> 10),
        "none: a layer this wide loses little to a launch of its own");
  if (has_operand_among(plan, members, link))
    return survey.decline(joint, "its residual is computed inside the chain",
                          "take the residual from before the first convolution");
  members.push_back(next);
  if (!common_position(plan, members))
    return survey.decline(joint, "another layer has to run between them",
                          "take its residual from before the first convolution");
  return members;
}

std::vector<std::size_t> longest_chain_from(const Survey& survey, std::size_t first) {
  std::vector<std::size_t> members{first};
  const std::size_t end = std::min(survey.plan.layers.size(), first + kFarthestLink + 1);
  const Layer& head = survey.plan.layers[first];
  const std::size_t most = is_separable(head) ? 2 : kMostChained + (can_be_prologue(head) ? 1 : 0);
  for (std::size_t next = first + 1; next < end && members.size() < most; ++next)
    if (auto longer = extended(survey, members, next)) members = *std::move(longer);
  return members;
}

/// Nothing if one of the members reads from before the first.
std::optional<Layer> as_one_layer(const Survey& survey, Members members) {
  const Plan& plan = survey.plan;
  if (members.size() == 1) return plan.layers[members.front()];
  std::vector<Layer> layers;
  layers.push_back(plan.layers[members.front()]);
  for (std::size_t i = 1; i < members.size(); ++i) {
    layers.push_back(plan.layers[members[i]]);
    if (source_of(plan, members.first(i), layers.back()) == nullptr) return std::nullopt;
  }
  Layer chain = in_sequence(
      std::move(layers), is_separable(plan.layers[members.front()]) ? kSeparableKind : kChainKind);
  const auto is_member = [&](std::size_t layer) {
    return std::ranges::binary_search(members, layer);
  };
  const std::size_t before_last = chain.stages.size() - plan.layers[members.back()].stages.size();
  for (Stage& stage : std::span(chain.stages).first(before_last))
    for (View& output : stage.outputs) {
      const std::vector<std::size_t>& readers = survey.traffic[output.buffer].readers;
      if (plan.buffers[output.buffer].role == Buffer::Role::arena && !readers.empty() &&
          std::ranges::all_of(readers, is_member))
        output.is_stored = false;
    }
  return chain;
}

/// Bit i of `joints` says whether members i and i + 1 share a layer.
std::optional<Form> form_with(const Survey& survey, Members members, unsigned joints) {
  Form form;
  for (std::size_t first = 0, last = 0; last < members.size(); ++last) {
    if ((joints >> last & 1U) != 0) {
      form.fusions.push_back(last);
      continue;
    }
    std::optional<Layer> layer = as_one_layer(survey, members.subspan(first, last + 1 - first));
    if (!layer) return std::nullopt;
    form.layers.push_back(*std::move(layer));
    first = last + 1;
  }
  return form;
}

Match match_among(const Survey& survey, const std::vector<std::size_t>& members) {
  const Plan& plan = survey.plan;
  Match match{.layers = members, .position = common_position(plan, members).value()};
  for (std::size_t i = 1; i < members.size(); ++i)
    match.fusions.push_back(joint_of(plan.layers[members[i - 1]], plan.layers[members[i]]));
  for (unsigned joints = 0; joints < 1U << match.fusions.size(); ++joints)
    if (std::optional<Form> form = form_with(survey, members, joints))
      match.forms.push_back(*std::move(form));
  return match;
}

}  // namespace

std::optional<Match> prologue_match(const Survey& survey, std::size_t position) {
  const Layer& layer = survey.plan.layers[position];
  if (!can_be_prologue(layer) || !survey.has_one_reader(layer)) return std::nullopt;
  const std::size_t reader = survey.traffic[layer.first_output().buffer].readers.front();
  const auto members = extended(survey, {position}, reader);
  if (!members) return std::nullopt;
  Match match = match_among(survey, *members);
  if (survey.options.allows(fusion::kChain)) return match;
  return survey.decline_disabled(match.fusions.front(), fusion::kChain);
}

std::vector<Match> chain_matches(const Survey& survey) {
  std::vector<Match> matches;
  for (std::size_t first = 0; first < survey.plan.layers.size(); ++first) {
    const Layer& head = survey.plan.layers[first];
    if (!can_be_chained(head) && !can_be_prologue(head) && !starts_with_prologue(head) &&
        !is_separable(head))
      continue;
    const std::vector<std::size_t> members = longest_chain_from(survey, first);
    if (members.size() == 1) continue;
    Match match = match_among(survey, members);
    if (survey.options.allows(fusion::kChain))
      matches.push_back(std::move(match));
    else
      for (const OptionalFusion& each : match.fusions)
        survey.decline_disabled(each, fusion::kChain);
    // The layers between the members must stay where they are. But if a separable layer does not
    // take its link, that may start a chain of its own.
    if (!is_separable(head)) first = members.back();
  }
  return matches;
}

}  // namespace qfuse::plan
