#include "onnx/export.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "core/error.h"
#include "core/math.h"
#include "onnx/model.h"
#include "onnx/operators.h"
#include "onnx/tensors.h"

namespace qfuse::onnx {
namespace {

using graph::Graph;
using graph::ValueId;

constexpr std::int64_t kAlignment = 64;
constexpr std::int64_t kLargestInlineBytes = 256;

void set_entry(proto::StringStringEntryProto& entry, std::string key, std::string value) {
  entry.set_key(std::move(key));
  entry.set_value(std::move(value));
}

void write_inputs(const Graph& graph, const graph::Node& node, proto::NodeProto& out) {
  for (const ValueId input : node.inputs) {
    const Tensor* constant = graph.constant(input);
    out.add_input(may_be_gap(node.op, out.input_size()) && constant && constant->size() == 0
                      ? ""
                      : graph.name(input));
  }
}

/// ONNX wants names for the results of a Split, TopK or MaxPool that this node does not give, too.
void write_outputs(const Graph& graph, const graph::Node& node, proto::NodeProto& out) {
  graph::Split result;
  if (const auto* split = std::get_if<graph::Split>(&node.op)) result = *split;
  if (const auto* top = std::get_if<graph::TopK>(&node.op))
    result = {.part = top->gives_indices ? 1 : 0, .parts = 2};
  if (graph::is<graph::MaxPoolIndices>(node.op)) result = {.part = 1, .parts = 2};
  for (std::int64_t i = 0; i < result.parts; ++i) {
    std::string name = graph.name(node.outputs.front());
    while (i != result.part && graph.find_value(name)) name += formatted("#unused{}", i);
    out.add_output(std::move(name));
  }
}

void write_nodes(const Graph& graph, proto::ModelProto& model) {
  const std::vector<graph::NodeId> order = graph.nodes();
  for (std::size_t position = 0; position < order.size(); ++position) {
    const graph::Node& node = graph.node(order[position]);
    proto::NodeProto& out = *model.mutable_graph()->add_node();
    out.set_name(node.name);
    write_inputs(graph, node, out);
    write_outputs(graph, node, out);
    write_operator(node.op, out);
    if (const auto* quantize = std::get_if<graph::Quantize>(&node.op);
        quantize && quantize->precision == DType::f32 && graph.type(node.inputs[1]) != DType::f32 &&
        opset_of(model) >= kOpsetOfPrecision)
      write_precision(DType::f32, out);
    for (std::size_t i = 0; i < node.absorbed.size(); ++i)
      set_entry(*model.add_metadata_props(), absorbed_key(position, i), node.absorbed[i]);
  }
}

/// The oldest opset in which the node, as it is written, means the same.
std::int64_t oldest_opset(const Graph& graph, graph::NodeId id) {
  using namespace graph;
  const Op& op = graph.node(id).op;
  if (is<Swish>(op)) return 24;
  if (const auto* dequantize = std::get_if<Dequantize>(&op); dequantize && dequantize->output_type)
    return 23;
  if (is<Quantize>(op) && (graph.type(graph.input(id, 0)) != graph.type(graph.input(id, 1)) ||
                           std::get<Quantize>(op).precision != DType::f32))
    return 23;
  if (graph.type(graph.output(id)) == DType::bf16) return 22;
  if (const auto* quantize = std::get_if<Quantize>(&op); quantize && quantize->output_type)
    return 21;
  if (const auto* norm = std::get_if<Normalize>(&op); norm && norm->kind == Normalize::Kind::group)
    return 21;
  return is<Gelu>(op) ? 20 : 19;
}

/// The one that came with the opset.
std::int64_t ir_version_of(std::int64_t opset) {
  return opset <= 20 ? 9 : opset <= 22 ? 10 : opset == 23 ? 11 : 12;
}

void write_metadata(const graph::Metadata& metadata, proto::ModelProto& model) {
  for (const auto& [key, value] : metadata.properties)
    set_entry(*model.add_metadata_props(), key, value);
  proto::GraphProto& graph = *model.mutable_graph();
  graph.set_name(metadata.graph_name.empty() ? "main" : metadata.graph_name);
  if (!metadata.graph_description.empty()) graph.set_doc_string(metadata.graph_description);
  if (!metadata.description.empty()) model.set_doc_string(metadata.description);
  if (!metadata.domain.empty()) model.set_domain(metadata.domain);
  if (metadata.version != 0) model.set_model_version(metadata.version);
}

/// Everything but the constants.
proto::ModelProto write_structure(const Graph& graph, std::int64_t opset) {
  proto::ModelProto model;
  model.set_ir_version(ir_version_of(opset));
  model.set_producer_name(std::string(kProducerName));
  model.add_opset_import()->set_version(opset);
  proto::GraphProto& out = *model.mutable_graph();
  write_metadata(graph.metadata(), model);
  for (const graph::Port& input : graph.inputs()) write_port(graph, input, *out.add_input());
  for (const graph::Port& output : graph.outputs()) write_port(graph, output, *out.add_output());
  write_nodes(graph, model);
  return model;
}

/// A tensor and its place in the weights blob.
struct Placement {
  const Tensor* tensor;
  std::int64_t offset;
};

/// Returns the places of the constants larger than `largest_inline` bytes.
std::vector<Placement> write_constants(const Graph& graph, std::int64_t largest_inline,
                                       proto::GraphProto& out) {
  std::vector<Placement> placements;
  std::int64_t offset = 0;
  for (std::size_t i = 0; i < graph.value_limit(); ++i) {
    const auto value = static_cast<ValueId>(i);
    const Tensor* tensor = graph.constant(value);
    if (!tensor || (graph.use_count(value) == 0 && !graph.is_output(value))) continue;
    proto::TensorProto& initializer = *out.add_initializer();
    initializer.set_name(graph.name(value));
    initializer.set_data_type(type_code(tensor->type()));
    for (const std::int64_t extent : tensor->shape()) initializer.add_dims(extent);
    const std::int64_t length = std::ssize(tensor->bytes());
    if (length <= largest_inline) {
      initializer.set_raw_data(tensor->bytes().data(), length);
      continue;
    }
    initializer.set_data_location(proto::TensorProto::EXTERNAL);
    set_entry(*initializer.add_external_data(), "location", "weights");
    set_entry(*initializer.add_external_data(), "offset", std::to_string(offset));
    set_entry(*initializer.add_external_data(), "length", std::to_string(length));
    placements.push_back({tensor, offset});
    offset = round_up(offset + length, kAlignment);
  }
  return placements;
}

Tensor pack(const std::vector<Placement>& placements) {
  const std::int64_t size =
      placements.empty() ? 0
                         : placements.back().offset + std::ssize(placements.back().tensor->bytes());
  Tensor blob(DType::u8, {size});
  for (const auto& [tensor, offset] : placements)
    std::ranges::copy(tensor->bytes(), blob.bytes().data() + offset);
  return blob;
}

std::string serialize(const proto::ModelProto& model) {
  if (model.ByteSizeLong() > INT_MAX)
    fail("the model has {} bytes, but an ONNX file holds at most 2 GiB", model.ByteSizeLong());
  return model.SerializeAsString();
}

}  // namespace

ExportedModel export_model(const Graph& graph) {
  proto::ModelProto model = write_structure(graph, kExportedOpset);
  Tensor weights = pack(write_constants(graph, kLargestInlineBytes, *model.mutable_graph()));
  return {serialize(model), std::move(weights)};
}

std::string export_file(const Graph& graph) {
  std::int64_t opset = 19;
  for (const graph::NodeId node : graph.nodes()) opset = std::max(opset, oldest_opset(graph, node));
  proto::ModelProto model = write_structure(graph, opset);
  write_constants(graph, INT64_MAX, *model.mutable_graph());
  return serialize(model);
}

}  // namespace qfuse::onnx
