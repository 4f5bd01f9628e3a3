#pragma once

#include <qfuse_onnx.pb.h>

namespace qfuse::onnx {

/// Replaces each call of one of the model's own functions by that function's nodes. Their names and
/// those of their values begin with the call's name and a slash.
void inline_functions(proto::ModelProto& model);

}  // namespace qfuse::onnx
