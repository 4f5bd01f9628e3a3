#pragma once

#include <qfuse_onnx.pb.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

namespace qfuse::onnx {

/// Where a value comes from.
struct Definition {
  enum class Kind : std::uint8_t { input, initializer, sparse_initializer, node };

  Kind kind;
  int position;  ///< In the graph's list of that kind.
};

/// The structure of an ONNX graph, whatever its operators are.
struct Outline {
  std::unordered_map<std::string, Definition> definitions;
  std::vector<std::string> node_names;  ///< By position; unique and not empty.
  std::vector<int> order;  ///< The nodes that the outputs need, each after those that it reads.
};

/// Throws Error for a cycle, and for a value that is defined twice or, unless the graph is the body
/// of a node, never.
Outline outline_of(const proto::GraphProto& graph, bool is_body = false);

/// The values that the node's bodies read from the graphs around them, each once.
std::vector<std::string> captures_of(const proto::NodeProto& node);

/// Its inputs and those.
std::vector<std::string> names_read_by(const proto::NodeProto& node);

}  // namespace qfuse::onnx
