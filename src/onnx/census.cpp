#include "onnx/census.h"

#include <qfuse_onnx.pb.h>

#include "core/error.h"
#include "core/limits.h"
#include "onnx/wire.h"

namespace qfuse::onnx {
namespace {

class Census {
 public:
  /// A graph or a function, whose nodes are in the field `nodes_field`.
  void count_body(std::string_view body, int nodes_field, int depth) {
    if (depth > limits::kNestedGraphs)
      fail("the model's graphs are nested more than {} deep, which is qfuse's limit",
           limits::kNestedGraphs);
    for_each_field(body, [&](int field, std::string_view node) {
      if (field == nodes_field) count_node(node, depth);
    });
  }

 private:
  void count_node(std::string_view node, int depth) {
    using Node = proto::NodeProto;
    if (++nodes_ > limits::kNodes)
      fail("the model has more than {} nodes, which is qfuse's limit", limits::kNodes);
    std::int64_t values = 0;
    std::string_view name;
    for_each_field(node, [&](int field, std::string_view bytes) {
      if (field == Node::kInputFieldNumber || field == Node::kOutputFieldNumber) ++values;
      if (field == Node::kNameFieldNumber) name = bytes;
      if (field == Node::kAttributeFieldNumber) count_attribute(bytes, depth);
    });
    if (values > limits::kValuesOfANode)
      fail("the node '{}' has {} inputs and outputs; qfuse's limit is {}", name, values,
           limits::kValuesOfANode);
  }

  void count_attribute(std::string_view attribute, int depth) {
    using Attribute = proto::AttributeProto;
    for_each_field(attribute, [&](int field, std::string_view graph) {
      if (field == Attribute::kGFieldNumber || field == Attribute::kGraphsFieldNumber)
        count_body(graph, proto::GraphProto::kNodeFieldNumber, depth + 1);
    });
  }

  std::int64_t nodes_ = 0;
};

}  // namespace

void check_census(std::string_view model) {
  Census census;
  for_each_field(model, [&](int field, std::string_view body) {
    if (field == proto::ModelProto::kGraphFieldNumber)
      census.count_body(body, proto::GraphProto::kNodeFieldNumber, 0);
    if (field == proto::ModelProto::kFunctionsFieldNumber)
      census.count_body(body, proto::FunctionProto::kNodeFieldNumber, 0);
  });
}

}  // namespace qfuse::onnx
