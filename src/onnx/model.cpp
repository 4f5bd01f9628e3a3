#include "onnx/model.h"

#include <array>
#include <climits>

#include "core/error.h"
#include "core/file_start.h"
#include "onnx/census.h"
#include "onnx/functions.h"
#include "onnx/operators.h"

namespace qfuse::onnx {
namespace {

struct ForeignFormat {
  std::string_view signature;
  std::string_view description;
  std::string_view remedy;
};

constexpr std::string_view kExportIt = "export the network to ONNX first";
constexpr std::array kForeignFormats{
    ForeignFormat{"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint", kExportIt},
    ForeignFormat{"\x89HDF", "an HDF5 file, such as a Keras model", kExportIt},
    ForeignFormat{"\x93NUMPY", "a NumPy array", "give the model first, and arrays with --input"},
    ForeignFormat{"\x1f\x8b", "gzip data", "unpack it first"},
    ForeignFormat{"version https://git-lfs", "a Git LFS pointer", "run 'git lfs pull'"},
};

// The tag of ir_version, which every writer puts first.
constexpr char kFirstByte = 0x08;

[[noreturn]] void refuse(std::string_view bytes) {
  if (bytes.empty()) fail("the file is empty; expected an ONNX model");
  for (const auto& [signature, description, remedy] : kForeignFormats) {
    if (bytes.starts_with(signature))
      fail("found {}; expected an ONNX model\n  help: {}", description, remedy);
  }
  if (bytes.front() == kFirstByte)
    fail(
        "found {} bytes that begin like an ONNX model but are truncated or damaged; expected a "
        "whole model",
        bytes.size());
  fail("found {}; expected an ONNX model", describe_start(bytes));
}

}  // namespace

std::int64_t opset_of(const proto::ModelProto& model) {
  std::int64_t opset = model.opset_import().empty() ? 1 : kOpsetOfParameterInputs;
  // A model whose standard nodes are all in functions need not state an opset of its own.
  for (const proto::FunctionProto& function : model.functions())
    for (const proto::OperatorSetIdProto& imported : function.opset_import())
      if (is_standard_domain(imported.domain())) opset = imported.version();
  for (const proto::OperatorSetIdProto& imported : model.opset_import())
    if (is_standard_domain(imported.domain())) opset = imported.version();
  return opset;
}

proto::ModelProto parse_model(std::string_view bytes) {
  if (bytes.size() > INT_MAX)
    fail(
        "found {} bytes; expected an ONNX model, which has at most 2 GiB\n"
        "  help: save a larger model with external data",
        bytes.size());
  check_census(bytes);
  proto::ModelProto model;
  // Protobuf accepts no bytes at all, some foreign bytes, and a file cut between two fields.
  if (!model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) || !model.has_graph() ||
      (model.opset_import().empty() && model.ir_version() >= 3))
    refuse(bytes);

  const std::int64_t opset = opset_of(model);
  if (opset < kOldestOpset)
    fail(
        "the model has opset {}; expected {} or newer\n"
        "  help: export it again, or upgrade it with onnx.version_converter",
        opset, kOldestOpset);
  if (opset > kNewestOpset)
    fail(
        "the model has opset {}; expected at most {}, the newest whose operators qfuse knows\n"
        "  help: export it with an older opset, or use a later qfuse",
        opset, kNewestOpset);
  if (model.graph().output().empty()) fail("the model has no outputs; expected at least one");
  inline_functions(model);
  return model;
}

}  // namespace qfuse::onnx
