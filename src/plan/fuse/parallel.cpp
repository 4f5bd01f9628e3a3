#include "plan/fuse/parallel.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "core/format.h"
#include "plan/ir/overlap.h"

namespace qfuse::plan {
namespace {

/// Null unless the layer is one convolution over all pixels, with whatever else it has taken in.
const Convolution* only_convolution(const Layer& layer) {
  const Convolution* found = nullptr;
  for (const Stage& stage : layer.stages)
    if (const auto* conv = stage.as<Convolution>())
      if (std::exchange(found, conv) != nullptr || is_phase(stage)) return nullptr;
  return found;
}

/// Along an axis with one tap, the dilation has no effect.
Spatial effective_dilation(const Window& window) {
  Spatial dilation = window.dilation;
  for (std::size_t axis = 0; axis < dilation.size(); ++axis)
    if (window.kernel[axis] == 1) dilation[axis] = 1;
  return dilation;
}

struct Obstacle {
  std::string reason;
  std::string remedy;
};

std::optional<Obstacle> difference_in_geometry(const Convolution& a, const Convolution& b) {
  const Window& one = a.window;
  const Window& other = b.window;
  if (one.stride != other.stride)
    return Obstacle{"their strides differ", "give them the same stride, if the model allows"};
  if (one.kernel != other.kernel)
    return Obstacle{"their kernels differ in size",
                    "pad the smaller kernel with zero weights, if it is cheap beside the larger"};
  if (effective_dilation(one) != effective_dilation(other))
    return Obstacle{"their dilations differ", "give them the same dilation, if the model allows"};
  if (one.pad_before != other.pad_before || one.output != other.output)
    return Obstacle{"their paddings differ", "give them the same padding"};
  if (a.groups != b.groups)
    return Obstacle{formatted("they have {} and {} groups", a.groups, b.groups),
                    "write them with the same groups, with zeros among the weights"};
  return std::nullopt;
}

/// For two convolutions of one tensor, wherever they are in the plan.
std::optional<Obstacle> difference(const Layer& first, const Layer& second) {
  const Convolution& a = *only_convolution(first);
  const Convolution& b = *only_convolution(second);
  if (std::optional<Obstacle> obstacle = difference_in_geometry(a, b)) return obstacle;
  if (a.operand_type != b.operand_type)
    return Obstacle{formatted("one multiplies {} and the other {}", to_string(a.operand_type),
                              to_string(b.operand_type)),
                    "quantize the input and the weights of both in the same way"};
  if (first.stages.size() > 1 || second.stages.size() > 1)
    return Obstacle{"one of them has taken in a pool, its sums or the conversion of a model input",
                    formatted("disable {}, {} and {}", fusion::kMaxPool, fusion::kPoolSums,
                              fusion::kInputConversion)};
  if (!a.channel_zero_points.empty() || !b.channel_zero_points.empty())
    return Obstacle{"their input has a zero point for each channel",
                    "give all channels the same zero point"};
  if (!same_elements(first.input(), second.input()) || a.input_zero_point != b.input_zero_point)
    return Obstacle{
        formatted("they read '{}' and '{}', which have one source but are not the same codes or "
                  "numbers",
                  first.input().value, second.input().value),
        "give the Q/DQ pairs before them the same input, scale and zero point"};
  return std::nullopt;
}

/// The layers so far, in an order in which they can run. Each slot is a layer or a set of siblings.
class LayerOrder {
 public:
  explicit LayerOrder(const std::vector<Layer>& layers) : layers_(layers) {
    for (std::size_t layer = 0; layer < layers.size(); ++layer)
      if (!joins_a_set(layer)) slots.push_back({layer});
  }

  std::vector<Siblings> slots;

 private:
  bool joins_a_set(std::size_t index) {
    const Layer& layer = layers_[index];
    if (!only_convolution(layer)) return false;
    for (std::size_t slot = 0; slot < slots.size(); ++slot) {
      const Layer& first = layers_[slots[slot].front()];
      if (first.input().buffer == layer.input().buffer && only_convolution(first) &&
          slots[slot].size() < kMostBranches && !difference(first, layer) && joins(slot, index))
        return true;
    }
    return false;
  }

  bool must_follow(const Siblings& later, const std::vector<Siblings>& earlier) const {
    for (const Siblings& slot : earlier)
      for (const std::size_t a : slot)
        for (const std::size_t b : later)
          if (writes_into(layers_[a], layers_[b]) || writes_into(layers_[b], layers_[a]))
            return true;
    return false;
  }

  bool joins(std::size_t slot, std::size_t layer) {
    std::vector<Siblings> independent;
    std::vector<Siblings> dependent{slots[slot]};
    for (std::size_t later = slot + 1; later < slots.size(); ++later)
      (must_follow(slots[later], dependent) ? dependent : independent).push_back(slots[later]);
    if (must_follow({layer}, dependent)) return false;

    dependent.front().push_back(layer);
    slots.resize(slot);
    slots.insert(slots.end(), independent.begin(), independent.end());
    slots.insert(slots.end(), dependent.begin(), dependent.end());
    return true;
  }

  const std::vector<Layer>& layers_;
};

OptionalFusion describe_pair(const Layer& first, const Layer& second) {
  return {heads_of({&first, &second}),
          formatted("'{}' is not merged with '{}'", first.name, second.name),
          formatted("'{}' is merged with '{}'", first.name, second.name)};
}

/// The branches that a form may leave out: any one of a few, else the narrowest or the widest.
std::set<std::size_t> outsiders(const std::vector<Layer>& branches) {
  constexpr std::size_t kFew = 4;
  const auto [narrowest, widest] = std::ranges::minmax_element(
      branches, {}, [](const Layer& branch) { return only_convolution(branch)->filters(); });
  std::set<std::size_t> found;
  for (auto branch = branches.begin(); branch != branches.end(); ++branch)
    if (branches.size() <= kFew || branch == narrowest || branch == widest)
      found.insert(branch - branches.begin());
  return found;
}

Match match_for(const Plan& plan, const Siblings& set) {
  std::vector<Layer> branches;
  for (const std::size_t layer : set) branches.push_back(plan.layers[layer]);
  Match match{.layers = set,
              .position = set.front(),
              .forms = {{branches}, {{in_parallel(branches)}, {0}}}};
  if (set.size() == 2) {
    match.fusions = {describe_pair(branches[0], branches[1])};
    return match;
  }

  // Each branch's joining is a fusion of its own, so that one that stays apart gets its remark.
  std::vector<std::size_t> all;
  for (const Layer& branch : branches) {
    const std::string others = formatted("other convolutions of '{}'", branch.input().value);
    all.push_back(match.fusions.size());
    match.fusions.push_back({heads_of({&branch}),
                             formatted("'{}' is not merged with {}", branch.name, others),
                             formatted("'{}' is merged with {}", branch.name, others)});
  }
  match.forms.back().fusions = all;
  for (const std::size_t outsider : outsiders(branches)) {
    Form form{branches, all};
    form.layers.erase(form.layers.begin() + static_cast<std::ptrdiff_t>(outsider));
    std::erase(form.fusions, outsider);
    form.layers = {in_parallel(form.layers), branches[outsider]};
    match.forms.push_back(std::move(form));
  }
  return match;
}

/// Equal for the forms that one tensor is stored in: the layers that write the view, or the model
/// input that it is, or is converted from. Each comes with the place where the view starts in it.
using Provenance = std::pair<std::set<std::pair<std::size_t, std::int64_t>>,
                             std::set<std::pair<BufferId, std::int64_t>>>;

Provenance provenance_of(const Survey& survey, const View& view) {
  const Plan& plan = survey.plan;
  Provenance found;
  for (const std::size_t index : survey.traffic[view.buffer].writers) {
    const Layer& writer = plan.layers[index];
    const std::vector<View> outputs = writer.outputs();
    const auto written =
        std::ranges::find_if(outputs, [&](const View& out) { return may_overlap(out, view); });
    if (written == outputs.end()) continue;
    const std::int64_t start = std::max<std::int64_t>(view.offset - written->offset, 0);
    if (writer.as<Pointwise>() && writer.operands().empty() &&
        plan.buffers[writer.input().buffer].role == Buffer::Role::input)
      found.second.emplace(writer.input().buffer, writer.input().offset + start);
    else
      found.first.emplace(index, start);
  }
  if (found == Provenance{}) found.second.emplace(view.buffer, view.offset);
  return found;
}

/// `earlier` and `later` have inputs of one provenance.
void remark_on_near_miss(const Survey& survey, const Siblings& earlier, const Siblings& later) {
  const Layer& first = survey.plan.layers[earlier.front()];
  const Layer& second = survey.plan.layers[later.front()];
  Obstacle obstacle{"one needs a result of the other, or of a layer after it",
                    formatted("if one is only added to the other, disable {}", fusion::kAdd)};
  if (earlier.size() == kMostBranches)
    obstacle = {formatted("a layer has at most {} branches", kMostBranches),
                "write some of them as one convolution and a Split"};
  obstacle = difference(first, second).value_or(obstacle);
  survey.decline(describe_pair(first, second), obstacle.reason, obstacle.remedy);
}

void remark_on_near_misses(const Survey& survey, const std::vector<Siblings>& sets) {
  const auto input_of = [&](const Siblings* set) -> const View& {
    return survey.plan.layers[set->front()].input();
  };
  std::map<Provenance, std::vector<const Siblings*>> relatives;
  for (const Siblings& set : sets) {
    const View& input = input_of(&set);
    std::vector<const Siblings*>& earlier = relatives[provenance_of(survey, input)];
    const Siblings* nearest = nullptr;
    for (const Siblings* other : earlier) {
      // The parts of a Split have one writer, but are different tensors.
      const View& theirs = input_of(other);
      if (theirs.extent != input.extent ||
          (theirs.buffer == input.buffer && !same_elements(theirs, input)))
        continue;
      if (nearest == nullptr ||
          !difference_in_geometry(*only_convolution(survey.plan.layers[other->front()]),
                                  *only_convolution(survey.plan.layers[set.front()])))
        nearest = other;
    }
    if (nearest != nullptr) remark_on_near_miss(survey, *nearest, set);
    earlier.push_back(&set);
  }
}

}  // namespace

Layer in_parallel(const std::vector<Layer>& branches) {
  Layer layer = in_sequence(branches);
  layer.name = branches.front().name;
  for (const Layer& branch : std::span(branches).subspan(1)) layer.name += " || " + branch.name;
  return layer;
}

std::vector<Siblings> gather_siblings(Plan& plan, const Options& options) {
  std::vector<Siblings> slots = LayerOrder(plan.layers).slots;
  if (options.allows(fusion::kParallel)) {
    std::vector<Layer> ordered;
    for (Siblings& slot : slots)
      for (std::size_t& layer : slot) {
        ordered.push_back(std::move(plan.layers[layer]));
        layer = ordered.size() - 1;
      }
    plan.layers = std::move(ordered);
  }
  std::erase_if(slots,
                [&](const Siblings& slot) { return !only_convolution(plan.layers[slot[0]]); });
  return slots;
}

std::vector<Match> parallel_matches(const Survey& survey, const std::vector<Siblings>& sets) {
  remark_on_near_misses(survey, sets);
  std::vector<Match> matches;
  for (const Siblings& set : sets) {
    if (set.size() == 1) continue;
    Match match = match_for(survey.plan, set);
    if (survey.options.allows(fusion::kParallel))
      matches.push_back(std::move(match));
    else
      for (const OptionalFusion& each : match.fusions)
        survey.decline_disabled(each, fusion::kParallel);
  }
  return matches;
}

}  // namespace qfuse::plan
