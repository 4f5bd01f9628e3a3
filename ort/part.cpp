#include "part.h"

#include <algorithm>
#include <set>
#include <string>

#include "qfuse/error.h"
#include "qfuse_onnx.pb.h"
#include "types.h"

namespace qfuse::ort {
namespace {

namespace proto = onnx::proto;
using Values = std::vector<Ort::ConstValueInfo>;

void write_graph(const Ort::ConstGraph& graph, proto::GraphProto& target);

void write_tensor(const Ort::ConstValue& value, proto::TensorProto& target) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  target.set_data_type(info.GetElementType());
  for (const std::int64_t extent : info.GetShape()) target.add_dims(extent);
  target.set_raw_data(value.GetTensorRawData(), value.GetTensorSizeInBytes());
}

void write_constant(const Ort::ConstValueInfo& value, proto::GraphProto& target) {
  Ort::ConstValue tensor;
  Ort::ThrowOnError(value.GetInitializer(tensor));
  proto::TensorProto& initializer = *target.add_initializer();
  initializer.set_name(value.GetName());
  write_tensor(tensor, initializer);
}

void write_port(const Ort::ConstValueInfo& value, bool with_shape, proto::ValueInfoProto& target) {
  target.set_name(value.GetName());
  const auto type = value.TypeInfo();
  if (type.GetONNXType() != ONNX_TYPE_TENSOR ||
      !type_of(type.GetTensorTypeAndShapeInfo().GetElementType()))
    throw Error("'" + value.GetName() + "' has a type that an engine can neither read nor write");

  const auto info = type.GetTensorTypeAndShapeInfo();
  auto& tensor = *target.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(info.GetElementType());
  if (!with_shape) return;
  // An unknown rank looks like that of a scalar, and either is then taken from the first run.
  const auto symbols = info.GetSymbolicDimensions();
  for (std::size_t axis = 0; const std::int64_t extent : info.GetShape()) {
    auto& dimension = *tensor.mutable_shape()->add_dim();
    if (extent >= 0)
      dimension.set_dim_value(extent);
    else if (*symbols[axis] != '\0')
      dimension.set_dim_param(symbols[axis]);
    ++axis;
  }
}

template <class T>
T value_of(const Ort::ConstOpAttr& attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

template <class T, class Field>
void add_values(const Ort::ConstOpAttr& attribute, Field& field) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  field.Add(values.begin(), values.end());
}

void write_attribute(const Ort::ConstOpAttr& attribute, proto::AttributeProto& target) {
  using Kind = proto::AttributeProto;
  target.set_name(attribute.GetName());
  switch (attribute.GetType()) {
    case ORT_OP_ATTR_INT:
      target.set_type(Kind::INT);
      return target.set_i(value_of<std::int64_t>(attribute));
    case ORT_OP_ATTR_FLOAT:
      target.set_type(Kind::FLOAT);
      return target.set_f(value_of<float>(attribute));
    case ORT_OP_ATTR_STRING:
      target.set_type(Kind::STRING);
      return target.set_s(value_of<std::string>(attribute));
    case ORT_OP_ATTR_INTS:
      target.set_type(Kind::INTS);
      return add_values<std::int64_t>(attribute, *target.mutable_ints());
    case ORT_OP_ATTR_FLOATS:
      target.set_type(Kind::FLOATS);
      return add_values<float>(attribute, *target.mutable_floats());
    case ORT_OP_ATTR_STRINGS:
      target.set_type(Kind::STRINGS);
      return add_values<std::string>(attribute, *target.mutable_strings());
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value tensor;
      Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(tensor));
      target.set_type(Kind::TENSOR);
      return write_tensor(tensor.GetConst(), *target.mutable_t());
    }
    default: throw Error("attribute '" + target.name() + "' has a type that qfuse does not take");
  }
}

void write_node(const Ort::ConstNode& node, proto::NodeProto& target) {
  target.set_name(node.GetName());
  target.set_op_type(node.GetOperatorType());
  target.set_domain(node.GetDomain());
  for (const auto& value : node.GetInputs()) target.add_input(value ? value.GetName() : "");
  for (const auto& value : node.GetOutputs()) target.add_output(value ? value.GetName() : "");
  for (const auto& attribute : node.GetAttributes())
    if (attribute.GetType() != ORT_OP_ATTR_GRAPH)
      write_attribute(attribute, *target.add_attribute());
  for (const auto& [name, graph] : node.GetSubgraphs()) {
    proto::AttributeProto& attribute = *target.add_attribute();
    attribute.set_name(name);
    attribute.set_type(proto::AttributeProto::GRAPH);
    write_graph(graph, *attribute.mutable_g());
  }
}

/// A branch or a body, whose ports take their types from its node.
void write_graph(const Ort::ConstGraph& graph, proto::GraphProto& target) {
  for (const auto& value : graph.GetInputs()) target.add_input()->set_name(value.GetName());
  for (const auto& value : graph.GetOutputs()) target.add_output()->set_name(value.GetName());
  for (const auto& value : graph.GetInitializers()) write_constant(value, target);
  for (const auto& node : graph.GetNodes()) write_node(node, *target.add_node());
}

Model import(const Part& part, const Values& outputs, const Ort::ConstGraph& graph) {
  proto::ModelProto model;
  model.set_ir_version(graph.GetOnnxIRVersion());
  for (const auto& [domain, version] : graph.GetOperatorSets()) {
    proto::OperatorSetIdProto& opset = *model.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }

  proto::GraphProto& target = *model.mutable_graph();
  std::set<std::string> known;
  for (const auto& node : part) {
    for (const auto& value : operands_of(node)) {
      if (!known.insert(value.GetName()).second) continue;
      if (value.IsConstantInitializer())
        write_constant(value, target);
      else
        write_port(value, true, *target.add_input());
    }
    write_node(node, *target.add_node());
    for (const std::string& name : target.node().rbegin()->output()) known.insert(name);
  }
  for (const auto& value : outputs) write_port(value, false, *target.add_output());
  return Model::from_bytes(model.SerializeAsString());
}

}  // namespace

Values operands_of(const Ort::ConstNode& node) {
  Values values = node.GetInputs();
  for (const auto& value : node.GetImplicitInputs()) values.push_back(value);
  std::erase_if(values, [](const auto& value) { return !value; });
  return values;
}

Model model_of(const Part& part, const Ort::ConstGraph& graph) {
  std::set<std::size_t> members;
  for (const auto& node : part) members.insert(node.GetId());
  const auto is_outside = [&](const auto& use) { return !members.contains(use.node.GetId()); };
  Values outputs;
  for (const auto& node : part)
    for (const auto& value : node.GetOutputs())
      if (value && (value.IsGraphOutput() || std::ranges::any_of(value.GetConsumers(), is_outside)))
        outputs.push_back(value);
  return import(part, outputs, graph);
}

Model model_of(const Ort::ConstGraph& graph) {
  return import(graph.GetNodes(), graph.GetOutputs(), graph);
}

bool has_fixed_shapes(const Model& model) {
  return std::ranges::all_of(model.inputs(), [](const PortInfo& port) {
    return !port.extents.empty() && std::ranges::count(port.extents, -1) == 0;
  });
}

}  // namespace qfuse::ort
