#include "onnx/functions.h"

#include <map>
#include <string>
#include <tuple>
#include <unordered_set>

#include "core/error.h"
#include "core/limits.h"
#include "onnx/wire.h"

namespace qfuse::onnx {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<proto::NodeProto>;

// The schema that we compile may be older than these fields, so they are read from the bytes.
constexpr int kOverloadOfNode = 8;
constexpr int kDefaultsOfFunction = 11;
constexpr int kOverloadOfFunction = 13;

std::vector<std::string> fields_numbered(const google::protobuf::MessageLite& message, int number) {
  std::vector<std::string> found;
  for_each_field(message.SerializeAsString(), [&](int field, std::string_view bytes) {
    if (field == number) found.emplace_back(bytes);
  });
  return found;
}

struct LocalFunction {
  const proto::FunctionProto* definition;
  std::map<std::string, proto::AttributeProto> defaults;
};

/// Gives the nodes of one call their own names and attributes.
class Binding {
 public:
  Binding(const LocalFunction& function, const proto::NodeProto& call,
          std::unordered_set<std::string>& taken)
      : prefix_((call.name().empty() ? call.op_type() : call.name()) + "/"),
        attributes_(function.defaults),
        taken_(taken) {
    const proto::FunctionProto& own = *function.definition;
    if (call.input_size() > own.input_size() || call.output_size() > own.output_size())
      fail("'{}' has more inputs or outputs than its function {}", call.name(), own.name());
    for (int i = 0; i < own.input_size(); ++i)
      names_[own.input(i)] = i < call.input_size() ? call.input(i) : "";
    for (int i = 0; i < call.output_size(); ++i) {
      if (call.output(i).empty() || names_.emplace(own.output(i), call.output(i)).second) continue;
      proto::NodeProto& copy = *copies.Add();
      copy.set_op_type("Identity");
      copy.add_input(names_.at(own.output(i)));
      copy.add_output(call.output(i));
    }
    for (const proto::AttributeProto& attribute : call.attribute())
      attributes_[attribute.name()] = attribute;
  }

  void bind(proto::NodeProto& node) {
    node.set_name(prefix_ + (node.name().empty() ? node.op_type() : node.name()));
    for (std::string& name : *node.mutable_input()) rename(name);
    for (std::string& name : *node.mutable_output()) rename(name);
    google::protobuf::RepeatedPtrField<proto::AttributeProto> written;
    written.Swap(node.mutable_attribute());
    for (proto::AttributeProto& attribute : written) {
      if (attribute.ref_attr_name().empty()) {
        if (attribute.has_g()) bind(*attribute.mutable_g());
        node.add_attribute()->Swap(&attribute);
      } else if (attributes_.contains(attribute.ref_attr_name())) {
        (*node.add_attribute() = attributes_.at(attribute.ref_attr_name()))
            .set_name(attribute.name());
      }
    }
  }

  Nodes copies;  ///< For the outputs that are inputs, or other outputs, too.

 private:
  void bind(proto::GraphProto& body) {
    for (auto* ports : {body.mutable_input(), body.mutable_output()})
      for (proto::ValueInfoProto& port : *ports) rename(*port.mutable_name());
    for (proto::TensorProto& tensor : *body.mutable_initializer()) rename(*tensor.mutable_name());
    for (proto::NodeProto& node : *body.mutable_node()) bind(node);
  }

  void rename(std::string& name) {
    if (name.empty()) return;
    const auto [entry, is_new] = names_.emplace(name, prefix_ + name);
    while (is_new && !taken_.insert(entry->second).second)
      entry->second += formatted("#{}", taken_.size());
    name = entry->second;
  }

  std::string prefix_;
  std::map<std::string, std::string> names_;
  std::map<std::string, proto::AttributeProto> attributes_;
  std::unordered_set<std::string>& taken_;
};

class Inliner {
 public:
  explicit Inliner(const proto::ModelProto& model) {
    for (const proto::FunctionProto& definition : model.functions()) {
      LocalFunction function{&definition};
      for (const std::string& bytes : fields_numbered(definition, kDefaultsOfFunction))
        if (proto::AttributeProto attribute; attribute.ParseFromString(bytes))
          function.defaults[attribute.name()] = attribute;
      functions_[{definition.domain(), definition.name()}]
                [overload_of(definition, kOverloadOfFunction)] = std::move(function);
    }
    note_names(model.graph());
  }

  void inline_calls(proto::GraphProto& graph, int calls, int bodies) {
    if (bodies > limits::kNestedGraphs)
      fail("the model's graphs are nested more than {} deep, which is qfuse's limit",
           limits::kNestedGraphs);
    Nodes written;
    written.Swap(graph.mutable_node());
    for (proto::NodeProto& node : written) add(node, graph, calls, bodies);
  }

 private:
  static std::string overload_of(const google::protobuf::MessageLite& message, int field) {
    const std::vector<std::string> found = fields_numbered(message, field);
    return found.empty() ? "" : found.back();
  }

  void note_names(const proto::GraphProto& graph) {
    for (const proto::ValueInfoProto& input : graph.input()) taken_.insert(input.name());
    for (const proto::TensorProto& tensor : graph.initializer()) taken_.insert(tensor.name());
    for (const proto::NodeProto& node : graph.node()) {
      taken_.insert(node.output().begin(), node.output().end());
      for (const proto::AttributeProto& attribute : node.attribute())
        if (attribute.has_g()) note_names(attribute.g());
    }
  }

  const LocalFunction* function_of(const proto::NodeProto& node) const {
    const auto named = functions_.find({node.domain(), node.op_type()});
    if (named == functions_.end()) return nullptr;
    const auto found = named->second.find(overload_of(node, kOverloadOfNode));
    return found == named->second.end() ? nullptr : &found->second;
  }

  void add(proto::NodeProto& node, proto::GraphProto& graph, int calls, int bodies) {
    const LocalFunction* function = function_of(node);
    if (function == nullptr) {
      for (proto::AttributeProto& attribute : *node.mutable_attribute())
        if (attribute.has_g()) inline_calls(*attribute.mutable_g(), calls, bodies + 1);
      graph.add_node()->Swap(&node);
      return;
    }
    if (calls == limits::kNestedCalls)
      fail("the function {} calls itself, or is nested more than {} deep, which is qfuse's limit",
           node.op_type(), limits::kNestedCalls);
    Binding binding(*function, node, taken_);
    for (proto::NodeProto inner : function->definition->node()) {
      binding.bind(inner);
      bytes_ += static_cast<std::int64_t>(inner.ByteSizeLong());
      if (++nodes_ > limits::kExpandedNodes || bytes_ > limits::kInlinedBytes)
        fail("the model's functions come to more than {} nodes or {} bytes, which is qfuse's limit",
             limits::kExpandedNodes, limits::kInlinedBytes);
      add(inner, graph, calls + 1, bodies);
    }
    graph.mutable_node()->MergeFrom(binding.copies);
  }

  /// By domain and name, and then by overload.
  std::map<std::pair<std::string, std::string>, std::map<std::string, LocalFunction>> functions_;
  std::unordered_set<std::string> taken_;
  std::int64_t nodes_ = 0;
  std::int64_t bytes_ = 0;
};

}  // namespace

void inline_functions(proto::ModelProto& model) {
  if (!model.functions().empty()) Inliner(model).inline_calls(*model.mutable_graph(), 0, 0);
}

}  // namespace qfuse::onnx
