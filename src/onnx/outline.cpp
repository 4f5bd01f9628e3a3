#include "onnx/outline.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "core/error.h"
#include "graph/order.h"

namespace qfuse::onnx {
namespace {

using Kind = Definition::Kind;
using Definitions = std::unordered_map<std::string, Definition>;

std::vector<std::string> name_nodes(const proto::GraphProto& graph) {
  std::unordered_set<std::string> written;
  for (const proto::NodeProto& node : graph.node()) written.insert(node.name());
  std::unordered_map<std::string, int> counts;
  std::vector<std::string> names;
  for (const proto::NodeProto& node : graph.node()) {
    const std::string base =
        node.name().empty() ? formatted("{}_{}", node.op_type(), names.size()) : node.name();
    std::string name = base;
    // A name that we make up must not take one that the model uses.
    const bool is_taken = node.name().empty() ? written.contains(base) : ++counts[base] > 1;
    if (is_taken) {
      int& count = counts[base + "#"];
      do name = formatted("{}#{}", base, ++count + 1);
      while (written.contains(name));
    }
    written.insert(name);
    names.push_back(std::move(name));
  }
  return names;
}

Definitions find_definitions(const proto::GraphProto& graph) {
  Definitions definitions;
  const auto define = [&](const std::string& name, Definition definition) {
    if (!definitions.emplace(name, definition).second)
      fail("the value '{}' is defined twice; expected one definition", name);
  };
  for (int i = 0; i < graph.initializer_size(); ++i)
    define(graph.initializer(i).name(), {Kind::initializer, i});
  for (int i = 0; i < graph.sparse_initializer_size(); ++i)
    define(graph.sparse_initializer(i).values().name(), {Kind::sparse_initializer, i});
  for (int i = 0; i < graph.input_size(); ++i) {
    // Older exporters list every initializer as an input too.
    const auto found = definitions.find(graph.input(i).name());
    if (found == definitions.end() || found->second.kind == Kind::input)
      define(graph.input(i).name(), {Kind::input, i});
  }
  for (int i = 0; i < graph.node_size(); ++i)
    for (const std::string& output : graph.node(i).output())
      if (!output.empty()) define(output, {Kind::node, i});
  return definitions;
}

/// The nodes that define any of `names`.
template <class Names>
std::vector<std::size_t> producers_of(const Names& names, const Definitions& definitions) {
  std::vector<std::size_t> producers;
  for (const std::string& name : names) {
    const auto found = definitions.find(name);
    if (found != definitions.end() && found->second.kind == Kind::node)
      producers.push_back(found->second.position);
  }
  return producers;
}

}  // namespace

std::vector<std::string> captures_of(const proto::NodeProto& node) {
  std::set<std::string> captures;
  for (const proto::AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    const Definitions own = find_definitions(attribute.g());
    const auto read = [&](const std::string& name) {
      if (!name.empty() && !own.contains(name)) captures.insert(name);
    };
    for (const proto::NodeProto& inner : attribute.g().node())
      std::ranges::for_each(names_read_by(inner), read);
    for (const proto::ValueInfoProto& output : attribute.g().output()) read(output.name());
  }
  return {captures.begin(), captures.end()};
}

std::vector<std::string> names_read_by(const proto::NodeProto& node) {
  std::vector<std::string> names = captures_of(node);
  names.insert(names.begin(), node.input().begin(), node.input().end());
  return names;
}

Outline outline_of(const proto::GraphProto& graph, bool is_body) {
  Outline outline{find_definitions(graph), name_nodes(graph)};
  std::vector<std::vector<std::size_t>> producers;
  for (const proto::NodeProto& node : graph.node())
    producers.push_back(producers_of(names_read_by(node), outline.definitions));
  std::vector<std::string> outputs;
  for (const proto::ValueInfoProto& output : graph.output()) {
    if (!is_body && !outline.definitions.contains(output.name()))
      fail("nothing in the model defines its output '{}'", output.name());
    outputs.push_back(output.name());
  }

  std::vector<std::size_t> needed =
      graph::dependency_order(producers, producers_of(outputs, outline.definitions));
  std::ranges::sort(needed);  // A file that is in order keeps its order.
  std::vector<bool> placed(producers.size());
  for (const std::size_t position : graph::dependency_order(producers, needed)) {
    const proto::NodeProto& node = graph.node(static_cast<int>(position));
    const std::string& name = outline.node_names[position];
    for (const std::string& input : names_read_by(node)) {
      if (!is_body && !input.empty() && !outline.definitions.contains(input))
        fail("{} '{}' reads '{}', which nothing in the model defines", node.op_type(), name, input);
    }
    if (!std::ranges::all_of(producers[position], [&](std::size_t i) { return placed[i]; }))
      fail("the graph has a cycle: {} '{}' depends on its own result", node.op_type(), name);
    placed[position] = true;
    outline.order.push_back(static_cast<int>(position));
  }
  return outline;
}

}  // namespace qfuse::onnx
