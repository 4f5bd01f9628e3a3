#include "plan/choices/choice.h"

#include <algorithm>
#include <utility>

#include "core/format.h"

namespace qfuse::plan {

Survey::Survey(const Plan& plan, const Options& options, graph::Remarks& remarks)
    : plan(plan), options(options), traffic(plan.buffers.size()), remarks_(remarks) {
  for (std::size_t i = 0; i < plan.layers.size(); ++i) {
    const Layer& layer = plan.layers[i];
    traffic[layer.input.buffer].readers.push_back(i);
    for (const View& operand : layer.operands) traffic[operand.buffer].readers.push_back(i);
    for (const View& output : layer.outputs) traffic[output.buffer].writer = i;
  }
}

bool Survey::has_one_reader(const Layer& layer) const {
  const BufferId buffer = layer.outputs.front().buffer;
  return layer.outputs.size() == 1 && traffic[buffer].readers.size() == 1 &&
         plan.buffers[buffer].role == Buffer::Role::arena;
}

std::nullopt_t Survey::decline(const OptionalFusion& fusion, std::string_view reason,
                               std::string remedy) const {
  remarks_.missed(
      {fusion.nodes, formatted("{}: {}", fusion.when_missed, reason), std::move(remedy)});
  return std::nullopt;
}

std::nullopt_t Survey::decline_disabled(const OptionalFusion& fusion, std::string_view name) const {
  return decline(fusion, formatted("{} is disabled", name), formatted("do not disable {}", name));
}

std::vector<std::string> joined(std::vector<std::string> first,
                                const std::vector<std::string>& second) {
  for (const std::string& name : second)
    if (std::ranges::find(first, name) == first.end()) first.push_back(name);
  return first;
}

}  // namespace qfuse::plan
