#pragma once

#include <qfuse_onnx.pb.h>

#include <cstdint>
#include <string>
#include <vector>

#include "graph/ops.h"

// Operators and their attributes, from and to protobuf.

namespace qfuse::onnx {

constexpr std::int64_t kOldestOpset = 11;
constexpr std::int64_t kExportedOpset = 24;

inline bool is_standard_domain(const std::string& domain) {
  return domain.empty() || domain == "ai.onnx";
}

inline bool has_type(const proto::NodeProto& node, std::string_view type) {
  return is_standard_domain(node.domain()) && node.op_type() == type;
}

struct Operator {
  graph::Op op;
  /// An attribute in older opsets. Unless it is empty, it becomes the second input.
  std::vector<std::int64_t> axes;
};

/// Throws Unsupported for an operator, an attribute or a value of one that qfuse does not know.
Operator read_operator(const proto::NodeProto& node);

/// Sets the type and the attributes of `node`, as of kExportedOpset.
void write_operator(graph::Op op, proto::NodeProto& node);

}  // namespace qfuse::onnx
