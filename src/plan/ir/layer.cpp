#include "plan/ir/layer.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/error.h"
#include "plan/ir/overlap.h"

namespace qfuse::plan {

Layer::Layer(Stage stage) : name(stage.name) {
  for (View& output : stage.outputs) output.is_stored = true;
  stages.push_back(std::move(stage));
}

Layer::Layer(std::string name, std::vector<Stage> stages, std::string_view kind)
    : name(std::move(name)), stages(std::move(stages)), kind(kind) {}

std::vector<View> Layer::operands() const {
  std::vector<View> views;
  for (const Stage& stage : stages) {
    if (!same_elements(stage.input, input()) && !source_of(stage)) views.push_back(stage.input);
    for (const View& operand : stage.operands)
      if (!producer_of(operand, stage)) views.push_back(operand);
  }
  return views;
}

std::vector<View> Layer::outputs() const {
  std::vector<View> views;
  for (const Stage& stage : stages)
    std::ranges::copy_if(stage.outputs, std::back_inserter(views), &View::is_stored);
  return views;
}

const View& Layer::first_output() const {
  for (const Stage& stage : stages)
    for (const View& output : stage.outputs)
      if (output.is_stored) return output;
  bug("a layer must store something");
}

const View& Layer::last_output() const { return stages.back().outputs.back(); }

std::vector<std::string> Layer::nodes() const {
  std::vector<std::string> all = head().nodes;
  for (const Stage& stage : std::span(stages).subspan(1))
    for (const std::string& node : stage.nodes)
      if (std::ranges::find(all, node) == all.end()) all.push_back(node);
  return all;
}

const Stage* Layer::producer_of(const View& view, const Stage& reader) const {
  if (same_elements(view, input())) return nullptr;
  const auto earlier = std::span(stages).first(&reader - stages.data());
  // An overlap may be only apparent, so the very same elements go first.
  for (const auto matches : {same_elements, may_overlap})
    for (const Stage& stage : earlier)
      for (const View& output : stage.outputs)
        if (matches(output, view)) return &stage;
  return nullptr;
}

bool Layer::computes_an_operand_of(const Stage& reader) const {
  return std::ranges::any_of(reader.operands, [&](const View& operand) {
    return producer_of(operand, reader) != nullptr;
  });
}

bool Layer::is_side_by_side() const {
  const auto reads_inside = [&](const Stage& stage) {
    return source_of(stage) || computes_an_operand_of(stage);
  };
  return stages.size() > 1 && std::ranges::none_of(stages, reads_inside);
}

std::vector<Layer> apart(std::span<const Stage> stages) { return {stages.begin(), stages.end()}; }

}  // namespace qfuse::plan
