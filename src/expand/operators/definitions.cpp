#include "expand/operators/definitions.h"

#include <algorithm>

#include "expand/operators/site.h"

namespace qfuse::expand {

const Definition* find_definition(std::string_view domain, std::string_view name) {
  static const Definitions kAll = [] {
    Definitions all;
    for (const Definitions& some :
         {attention_operators(), control_flow_operators(), detection_operators(),
          einsum_operators(), frame_operators(), indexing_operators(), recurrent_operators(),
          sampling_operators(), searching_operators(), sequence_operators()})
      all.insert(all.end(), some.begin(), some.end());
    return all;
  }();
  const auto found = std::ranges::find_if(
      kAll, [&](const Definition& one) { return one.name == name && one.domain == domain; });
  return found == kAll.end() ? find_custom_definition(domain, name) : &*found;
}

Items expand_composite(Builder& builder, const graph::Graph& graph, graph::NodeId node,
                       Items inputs) {
  const auto& op = graph.op<graph::Composite>(node);
  std::vector<bool> needed(op.has_output.size());
  for (const graph::Use use : graph.uses(graph.output(node)))
    needed[graph.op<graph::Part>(use.node).output] = true;
  return find_definition(op.domain, op.signature.name)
      ->expand(Site(builder, op, std::move(inputs), std::move(needed)));
}

}  // namespace qfuse::expand
