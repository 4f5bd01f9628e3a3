#pragma once

#include <qfuse_onnx.pb.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/format.h"

namespace qfuse::onnx {

/// Throws Error, which says what the bytes look like, unless they are a whole ONNX model of a
/// supported opset. Its functions are inlined.
proto::ModelProto parse_model(std::string_view bytes);

/// Of the standard operators.
std::int64_t opset_of(const proto::ModelProto& model);

/// In a model of this producer, the nodes of one name are the steps of one node of the original.
constexpr std::string_view kProducerName = "qfuse";

constexpr std::string_view kAbsorbedPrefix = "qfuse.absorbed.";

/// Where a model's metadata keeps entry `number` of Node::absorbed for the node at `position`.
/// Stored engines depend on it.
inline std::string absorbed_key(std::size_t position, std::size_t number) {
  return formatted("{}{}.{}", kAbsorbedPrefix, position, number);
}

}  // namespace qfuse::onnx
