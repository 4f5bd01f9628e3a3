#pragma once

#include <qfuse_onnx.pb.h>

#include <cstdint>
#include <string>
#include <unordered_map>

#include "graph/graph.h"
#include "onnx/external_data.h"

namespace qfuse::onnx {

/// What a model's graph shares with the bodies of its nodes.
struct ImportState {
  std::int64_t opset = 0;
  bool is_written_by_qfuse = false;
  ExternalData external;
  std::unordered_map<std::string, std::string> metadata;

  std::string refusals;  ///< A line for each unsupported part.
  bool has_narrowed_doubles = false;
};

/// Takes the tensors out of `graph`. The result is incomplete if it has added to the refusals.
graph::Graph import_graph(proto::GraphProto& graph, ImportState& state);

}  // namespace qfuse::onnx
