#include "engine/refit.h"

#include "core/error.h"
#include "expand/expand.h"
#include "images/frames.h"

namespace qfuse::engine {
namespace {

using graph::Graph;
using graph::NodeId;
using graph::ValueId;

[[noreturn]] void refuse(const std::string& found, const std::string& expected) {
  fail(
      "the new model is not the engine's network: it has {}, where the engine has {}\n"
      "  help: export and quantize both in the same way, or build the new model",
      found, expected);
}

std::string describe_ports(const Graph& graph) {
  std::string text;
  for (const graph::Port& input : graph.inputs())
    text += formatted("the input '{}' ({} {}), ", graph.name(input.value),
                      to_string(graph.type(input.value)), graph::describe(input.declared));
  for (const graph::Port& output : graph.outputs())
    text += formatted("the output '{}', ", graph.name(output.value));
  return text.substr(0, text.size() - 2);
}

/// The nodes that a run computes, without their names, which exporters number as they go.
class Outline {
 public:
  struct Step {
    std::string node;  ///< For messages.
    std::string form;
    std::vector<std::size_t> sources;
  };

  explicit Outline(const Graph& graph) : graph_(graph), numbers_(graph.value_limit()) {
    std::size_t count = 0;
    for (const graph::Port& input : graph.inputs()) number(input.value) = ++count;
    for (const NodeId id : graph.nodes()) {
      const graph::Node& node = graph.node(id);
      if (!graph.is_run_time(graph.output(id))) continue;
      // The data decides where the quantizer gives channels a gain.
      if (graph::is<graph::Identity>(node.op) ||
          (graph::is<graph::Mul>(node.op) && node.name.ends_with("_gain"))) {
        number(graph.output(id)) = number(node.inputs.front());
        continue;
      }
      Step step{graph.describe(id), formatted("{} of", signature(node.op).name)};
      for (const ValueId input : node.inputs) {
        step.form += formatted(" {},", form_of(input));
        step.sources.push_back(number(input));
      }
      step.form += formatted(" giving {}", form_of(graph.output(id)));
      steps.push_back(std::move(step));
      number(graph.output(id)) = ++count;
    }
    steps.push_back({"its end", "the outputs"});
    for (const graph::Port& output : graph.outputs())
      steps.back().sources.push_back(number(output.value));
  }

  std::vector<Step> steps;

 private:
  /// 0 for a constant.
  std::size_t& number(ValueId value) { return numbers_[graph::index_of(value)]; }

  std::string form_of(ValueId value) const {
    const std::optional<NodeId> decoder = graph_.producer<graph::Dequantize>(value);
    return formatted("{} {}", to_string(graph_.type(decoder ? graph_.input(*decoder, 0) : value)),
                     to_string(graph_.shape(value)));
  }

  const Graph& graph_;
  std::vector<std::size_t> numbers_;
};

}  // namespace

Source refitted(Source engine, const Source& weights) {
  Graph renewed = images::with_frames_of(engine.graph, weights.graph);
  for (const graph::Port& output : engine.graph.outputs())  // Those that were marked for debugging.
    if (const auto value = renewed.find_value(engine.graph.name(output.value));
        value && !renewed.is_output(*value))
      renewed.add_output(*value);
  if (describe_ports(renewed) != describe_ports(engine.graph))
    refuse(describe_ports(renewed), describe_ports(engine.graph));
  const auto steps_of = [&](const Graph& graph) {
    return Outline(expand::expand(graph, engine.settings.shapes, engine.settings.bounds).graph)
        .steps;
  };
  const std::vector<Outline::Step> expected = steps_of(engine.graph);
  const std::vector<Outline::Step> found = steps_of(renewed);
  // Both end in a step that no node equals.
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i].form != expected[i].form)
      refuse(formatted("{} ({})", found[i].node, found[i].form),
             formatted("{} ({})", expected[i].node, expected[i].form));
    if (found[i].sources != expected[i].sources)
      refuse(formatted("other inputs for {}", found[i].node), expected[i].node);
  }
  engine.graph = renewed;
  engine.data_files = weights.data_files;
  engine.input_files =
      weights.is_engine_file ? std::vector<std::filesystem::path>{} : weights.input_files;
  return engine;
}

}  // namespace qfuse::engine
