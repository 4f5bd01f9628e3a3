#include "qfuse/model.h"

#include <algorithm>
#include <utility>

#include "api/state.h"
#include "api/stopwatch.h"
#include "core/error.h"

namespace qfuse {
namespace {

std::vector<PortInfo> describe(const graph::Graph& graph, const std::vector<graph::Port>& ports) {
  std::vector<PortInfo> infos;
  for (const graph::Port& port : ports) {
    infos.push_back(
        {graph.name(port.value), graph.type(port.value), graph::describe(port.declared)});
    for (const graph::Dimension& axis : port.declared.value_or(std::vector<graph::Dimension>{}))
      infos.back().extents.push_back(axis.extent.value_or(-1));
  }
  return infos;
}

}  // namespace

Model::Model(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Model Model::load(const std::filesystem::path& path) {
  const Stopwatch stopwatch;
  return Model(std::make_shared<State>(State{engine::read_source(path), stopwatch.seconds()}));
}

Model Model::from_bytes(std::string bytes) {
  const Stopwatch stopwatch;
  return Model(
      std::make_shared<State>(State{engine::parse_source(std::move(bytes)), stopwatch.seconds()}));
}

std::vector<PortInfo> Model::inputs() const {
  return describe(state_->source.graph, state_->source.graph.inputs());
}

std::vector<PortInfo> Model::outputs() const {
  return describe(state_->source.graph, state_->source.graph.outputs());
}

bool Model::is_engine_file() const { return state_->source.is_engine_file; }

bool Model::is_quantized() const {
  return !state_->source.graph.find_all<graph::Quantize, graph::Dequantize, graph::IntegerProduct>()
              .empty();
}

std::vector<std::string> Model::node_names() const {
  const graph::Graph& graph = state_->source.graph;
  std::vector<std::string> names;
  for (const graph::NodeId node : graph.nodes()) names.push_back(graph.node(node).name);
  // One ONNX node may have become several.
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

Model Model::with_outputs(const std::vector<std::string>& tensors) const {
  const auto state = std::make_shared<State>(*state_);
  graph::Graph& graph = state->source.graph;
  for (const std::string& name : tensors) {
    const std::optional<graph::ValueId> value = graph.find_value(name);
    if (!value || graph.value(*value).is_sequence || graph.producer<graph::Composite>(*value))
      fail("the model computes no tensor '{}'", name);
    if (!graph.is_output(*value)) graph.add_output(*value);
  }
  return Model(state);
}

std::vector<std::filesystem::path> Model::input_files() const { return state_->source.input_files; }

std::vector<std::filesystem::path> Model::data_files() const {
  return {state_->source.data_files.begin(), state_->source.data_files.end()};
}

}  // namespace qfuse
