// The member of Placer that lowers a user's operator.

#include "plan/lower/frame.h"
#include "plan/lower/placer.h"

namespace qfuse::plan {

void Placer::custom(graph::NodeId node) {
  if (slot(graph_.output(node)).dense) return;
  const auto& instance = graph_.op<graph::Custom>(node).instance;
  const std::vector<graph::ValueId>& inputs = graph_.node(node).inputs;
  std::vector<View> views;
  for (const graph::ValueId input : inputs) {
    views.push_back(read_dense(input, frame_of(graph_.shape(input))));
    ensure(views.back().type == graph_.type(input), "a custom operator reads the model's types");
  }

  Draft& draft = drafts_.open(
      {.name = graph_.node(node).name, .operation = Custom{instance}, .input = views.front()},
      inputs.front(), views.front().extent);
  for (std::size_t i = 1; i < inputs.size(); ++i) drafts_.load(draft, inputs[i], views[i]);
  for (const auto& [type, shape] : instance->node.outputs)
    draft.add_output(new_dense(type, frame_of(shape)), 0);

  for (const graph::Use use : graph_.uses(inputs.front())) {
    const auto* sibling = std::get_if<graph::Custom>(&graph_.node(use.node).op);
    if (sibling == nullptr || sibling->instance != instance) continue;
    const graph::ValueId result = graph_.output(use.node);
    View& output = draft.stage.outputs[sibling->output];
    output.value = names_.of(result);
    slot(result).dense = output;
    draft.writes.push_back(result);
  }
}

}  // namespace qfuse::plan
