#pragma once

#include <qfuse_onnx.pb.h>

#include "graph/ops/composite.h"

namespace qfuse::onnx {

/// Sets the type and the attributes of `node`, but for its bodies.
bool is_custom(const proto::NodeProto& node);

void write_composite(const graph::Composite& op, proto::NodeProto& node);

}  // namespace qfuse::onnx
