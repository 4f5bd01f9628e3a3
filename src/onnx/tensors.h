#pragma once

#include <qfuse_onnx.pb.h>

#include <cstdint>
#include <span>

#include "graph/graph.h"
#include "onnx/external_data.h"

// Element types, tensors and declared shapes, from and to protobuf.

namespace qfuse::onnx {

/// Throws Unsupported for a type that has no DType.
DType read_type(std::int64_t code);
std::int32_t type_code(DType type);

/// Takes the raw data out of `tensor`, instead of copying it.
Tensor take_tensor(proto::TensorProto& tensor, const ExternalData& external);

/// Integers of 4 or 16 bits, which are only codes of Q and DQ. The graph holds those of 4 bits as
/// i8 or u8, and those of 16 as f32.
struct NarrowCodes {
  std::string_view name;
  DType held_as;
  int bits;
  float lowest;
  float highest;
};

/// Null for ONNX's other types.
const NarrowCodes* find_narrow_codes(std::int64_t code);

/// Like take_tensor(), for a tensor of those.
Tensor take_narrow_codes(proto::TensorProto& tensor, const ExternalData& external);

/// The tensor that a Constant node holds, taken likewise.
Tensor take_constant(proto::NodeProto& node, const ExternalData& external);

Tensor integer_list(std::span<const std::int64_t> values);

/// For an integer type, -infinity gives its lowest number.
Tensor scalar(float value, DType type);

graph::DeclaredShape read_declared_shape(const proto::ValueInfoProto& port);
void write_port(const graph::Graph& graph, const graph::Port& port, proto::ValueInfoProto& out);

}  // namespace qfuse::onnx
