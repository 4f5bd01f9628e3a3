#pragma once

#include <qfuse_onnx.pb.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "graph/ops.h"
#include "onnx/attribute_reader.h"

// Operators and their attributes, from and to protobuf.

namespace qfuse::onnx {

constexpr std::int64_t kOldestOpset = 7;
constexpr std::int64_t kOpsetOfParameterInputs = 11;  ///< Before, many were attributes.
constexpr std::int64_t kOpsetOfPrecision = 23;        ///< Of QuantizeLinear.
constexpr std::int64_t kExportedOpset = 24;
constexpr std::int64_t kNewestOpset = 29;  ///< That of ONNX 1.24.

constexpr std::string_view kOrtDomain = "com.microsoft";

inline bool is_standard_domain(const std::string& domain) {
  return domain.empty() || domain == "ai.onnx";
}

inline bool has_type(const proto::NodeProto& node, std::string_view type) {
  return is_standard_domain(node.domain()) && node.op_type() == type;
}

/// Whether this input may be absent although a later one is not. The graph has an empty constant.
inline bool may_be_gap(const graph::Op& op, std::size_t input) {
  if (graph::is<graph::Resize>(op)) return input > 0;
  return graph::is<graph::Pad, graph::Slice, graph::IntegerProduct>(op) &&
         input >= signature(op).fewest_inputs;
}

/// The operator of this type, with default attributes. Throws Unsupported if there is none.
graph::Op find_operator(const proto::NodeProto& node);

/// Throws Unsupported for a value that qfuse does not know.
void read_attributes_into(AttributeReader& reader, graph::Op& op);

template <class Kind>
Kind read_attributes(AttributeReader& reader, Kind defaults = {}) {
  graph::Op op = std::move(defaults);
  read_attributes_into(reader, op);
  return std::get<Kind>(std::move(op));
}

/// Sets the type and the attributes of `node`, which has its inputs, as of kExportedOpset.
void write_operator(graph::Op op, proto::NodeProto& node);

/// Of a QuantizeLinear for which write_operator() wrote none.
void write_precision(DType precision, proto::NodeProto& node);

}  // namespace qfuse::onnx
