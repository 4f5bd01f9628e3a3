#include "partition.h"

#include <algorithm>
#include <climits>
#include <map>
#include <optional>

#include "qfuse/engine.h"

namespace qfuse::ort {
namespace {

/// A node, with the numbers of its neighbours.
struct Vertex {
  Ort::ConstNode node;
  std::vector<std::size_t> producers;
  std::vector<std::size_t> consumers;
  bool is_taken = true;
  /// An engine computes it when it is built, from constants and shapes.
  bool is_folded = false;
  /// Even for qfuse and odd for ONNX Runtime. No edge leads to a lower one, so the nodes of one
  /// level can run as a whole.
  int level = 0;
};

std::vector<Vertex> vertices_of(const Part& nodes) {
  std::vector<Vertex> vertices;
  std::map<std::string, std::size_t> producers;
  for (const auto& node : nodes) {
    Vertex vertex{.node = node, .is_folded = true};
    for (const auto& value : operands_of(node)) {
      if (const auto found = producers.find(value.GetName()); found != producers.end()) {
        vertex.producers.push_back(found->second);
        vertices[found->second].consumers.push_back(vertices.size());
        vertex.is_folded &= vertices[found->second].is_folded;
      } else {
        vertex.is_folded &= value.IsConstantInitializer();
      }
    }
    vertex.is_folded |= node.GetOperatorType() == "Shape" || node.GetOperatorType() == "Size";
    for (const auto& value : node.GetOutputs())
      if (value) producers[value.GetName()] = vertices.size();
    vertices.push_back(vertex);
  }
  return vertices;
}

void assign_levels(std::vector<Vertex>& vertices) {
  for (Vertex& vertex : vertices) {
    int level = 0;
    for (const std::size_t producer : vertex.producers)
      level = std::max(level, vertices[producer].level);
    vertex.level = level + (level % 2 == vertex.is_taken);
  }
  // Weights, shapes and DQs belong with the layer that reads them.
  for (auto vertex = vertices.rbegin(); vertex != vertices.rend(); ++vertex) {
    if (!vertex->is_taken || vertex->consumers.empty()) continue;
    if (!vertex->is_folded && vertex->node.GetOperatorType() != "DequantizeLinear") continue;
    int level = INT_MAX;
    for (const std::size_t consumer : vertex->consumers)
      level = std::min(level, vertices[consumer].level);
    vertex->level = level - level % 2;
  }
}

template <class Work>
std::optional<std::string> refusal_of(const Work& work) {
  try {
    work();
    return std::nullopt;
  } catch (const std::exception& error) {
    return error.what();
  }
}

class Partitioner {
 public:
  Partitioner(const Ort::ConstGraph& graph, const Settings& settings)
      : graph_(graph), settings_(settings), vertices_(vertices_of(graph.GetNodes())) {}

  std::vector<Part> run() {
    if (vertices_.empty()) return {};
    const bool imports_whole = !refusal_of([&] { model_of(graph_.GetNodes(), graph_); });
    for (Vertex& vertex : vertices_) {
      if (settings_.excluded.contains(vertex.node.GetName()) ||
          settings_.excluded.contains(vertex.node.GetOperatorType()))
        vertex.is_taken = false;
      else if (!settings_.takes_subgraphs && !vertex.node.GetSubgraphs().empty())
        leave(vertex, "branches and loops need ONNX Runtime 1.28 or later");
      else if (!imports_whole)
        if (const auto refusal = refusal_of([&] { model_of({vertex.node}, graph_); }))
          leave(vertex, *refusal);
    }
    leave_what_may_be_empty();
    do assign_levels(vertices_);
    while (leave_first_reader_of_foreign_shape());

    std::map<int, Part> levels;
    for (const Vertex& vertex : vertices_)
      if (vertex.is_taken) levels[vertex.level].push_back(vertex.node);
    std::vector<Part> parts;
    for (const auto& [level, part] : levels)
      if (builds(part)) parts.push_back(part);
    return parts;
  }

 private:
  void warn(const std::string& subject, const std::string& reason) const {
    settings_.options.on_message(Severity::warning,
                                 "qfuse leaves " + subject + " to ONNX Runtime: " + reason);
  }

  void leave(Vertex& vertex, const std::string& reason) const {
    vertex.is_taken = false;
    warn(vertex.node.GetOperatorType() + " '" + vertex.node.GetName() + "'", reason);
  }

  /// An engine takes no input without elements, and builds anew for each size of one.
  void leave_what_may_be_empty() {
    static const std::set<std::string> kSelecting{"Compress", "NonMaxSuppression", "NonZero",
                                                  "Unique"};
    std::vector<bool> is_open;
    std::vector<bool> has_passed_runtime;  // While its size depended on the data.
    for (Vertex& vertex : vertices_) {
      const auto any_producer = [&](const std::vector<bool>& flags) {
        return std::ranges::any_of(vertex.producers, [&](std::size_t one) { return flags[one]; });
      };
      if (vertex.is_taken && any_producer(has_passed_runtime)) {
        vertex.is_taken = false;
        warn("some nodes", "they read a tensor from it whose size depends on the data");
      }
      is_open.push_back(kSelecting.contains(vertex.node.GetOperatorType()) ||
                        any_producer(is_open));
      has_passed_runtime.push_back(is_open.back() && !vertex.is_taken);
    }
  }

  /// As an input of an engine, a shape or a weight would no longer be a constant.
  bool leave_first_reader_of_foreign_shape() {
    for (Vertex& vertex : vertices_) {
      const auto is_foreign = [&](std::size_t producer) {
        return vertices_[producer].is_folded && vertices_[producer].level != vertex.level;
      };
      if (!vertex.is_taken || std::ranges::none_of(vertex.producers, is_foreign)) continue;
      leave(vertex, "it reads a shape or a constant that another part computes");
      return true;
    }
    return false;
  }

  /// Some limits show only in a build, which is quick for the CPU.
  bool builds(const Part& part) const {
    const auto refusal = refusal_of([&] {
      const Model model = model_of(part, graph_);
      Options options = settings_.options;
      options.device = Device::cpu();
      options.on_message = nullptr;
      for (const PortInfo& input : model.inputs()) {
        if (input.extents.empty())
          options.shapes[input.name] = {};  // Most likely a scalar.
        else if (std::count(input.extents.begin() + 1, input.extents.end(), -1) > 0)
          return;
      }
      Engine::build(model, options);
    });
    if (refusal)
      warn(std::to_string(part.size()) + " nodes from '" + part.front().GetName() + "' on",
           *refusal);
    return !refusal;
  }

  Ort::ConstGraph graph_;
  const Settings& settings_;
  std::vector<Vertex> vertices_;
};

}  // namespace

std::vector<Part> partition(const Ort::ConstGraph& graph, const Settings& settings) {
  return Partitioner(graph, settings).run();
}

}  // namespace qfuse::ort
