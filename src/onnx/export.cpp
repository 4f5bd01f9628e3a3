#include "onnx/export.h"

#include <algorithm>
#include <climits>
#include <map>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/math.h"
#include "onnx/composites.h"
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

std::int64_t oldest_opset(const Graph& graph);

/// The oldest opset in which the node, as it is written, means the same.
std::int64_t oldest_opset(const Graph& graph, graph::NodeId id) {
  using namespace graph;
  const Op& op = graph.node(id).op;
  if (const auto* composite = std::get_if<Composite>(&op)) {
    std::int64_t opset = composite->oldest_opset;
    for (const auto& [role, body] : composite->bodies) opset = std::max(opset, oldest_opset(*body));
    return opset;
  }
  if (const auto* math = std::get_if<Math>(&op);
      math && (math->kind == Math::Kind::expm1 || math->kind == Math::Kind::log1p))
    return 29;
  if (const auto* bits = std::get_if<Bitwise>(&op);
      bits && bits->kind == Bitwise::Kind::shift && graph.type(graph.output(id)) != DType::u8)
    return 28;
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

std::int64_t oldest_opset(const Graph& graph) {
  std::int64_t opset = 19;
  for (const graph::NodeId node : graph.nodes()) opset = std::max(opset, oldest_opset(graph, node));
  return opset;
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

/// A tensor and its place in the weights blob.
struct Placement {
  const Tensor* tensor;
  std::int64_t offset;
};

std::int64_t end_of(const std::vector<Placement>& placements) {
  return placements.empty()
             ? 0
             : placements.back().offset + std::ssize(placements.back().tensor->bytes());
}

/// Writes a model's graph, and through further writers the bodies in it.
class GraphWriter {
 public:
  /// What all of them write to.
  struct File {
    proto::ModelProto model;
    std::int64_t largest_inline_bytes;
    std::vector<Placement> placements;  ///< Of larger constants.
    std::set<std::string_view> domains;
  };

  GraphWriter(const Graph& graph, File& file, const GraphWriter* outer = nullptr)
      : graph_(graph), file_(file), outer_(outer) {}

  /// `captures` are the outer names of the last inputs.
  void write(proto::GraphProto& out, const std::vector<std::string>& captures = {}) {
    const std::size_t arguments = graph_.inputs().size() - captures.size();
    for (std::size_t i = 0; i < captures.size(); ++i)
      captures_[graph_.inputs()[arguments + i].value] = captures[i];
    const auto add_port = [&](const graph::Port& port, proto::ValueInfoProto& info) {
      write_port(graph_, port, info);
      info.set_name(name(port.value));
    };
    for (const graph::Port& input : std::span(graph_.inputs()).first(arguments))
      add_port(input, *out.add_input());
    for (const graph::Port& output : graph_.outputs()) add_port(output, *out.add_output());
    for (const graph::NodeId id : graph_.nodes())
      if (!graph::is<graph::Part>(graph_.node(id).op)) write_node(graph_.node(id), out);
    for (std::size_t i = 0; i < graph_.value_limit(); ++i)
      write_constant(static_cast<ValueId>(i), out);
  }

 private:
  bool is_taken(const std::string& name) const {
    return graph_.find_value(name) || (outer_ && outer_->is_taken(name));
  }

  /// ONNX lets no body repeat an outer name.
  std::string name(ValueId value) const {
    if (captures_.contains(value)) return captures_.at(value);
    std::string own = graph_.name(value);
    if (outer_ && outer_->is_taken(own)) do
        own += formatted("@{}", depth());
      while (is_taken(own));
    return own;
  }

  int depth() const { return outer_ ? outer_->depth() + 1 : 0; }

  /// ONNX wants names for the results that nothing needs, too.
  std::string unused_name(ValueId like, std::size_t output) const {
    std::string text = name(like);
    do text += formatted("#unused{}", output);
    while (is_taken(text));
    return text;
  }

  /// Whether it stands for an optional input that is left out.
  bool is_gap(const graph::Op& op, std::size_t position, ValueId input) const {
    const Tensor* constant = graph_.constant(input);
    return may_be_gap(op, position) && constant && constant->size() == 0;
  }

  void write_node(const graph::Node& node, proto::GraphProto& graph) {
    for (std::size_t i = 0; outer_ == nullptr && i < node.absorbed.size(); ++i)
      set_entry(*file_.model.add_metadata_props(), absorbed_key(graph.node_size(), i),
                node.absorbed[i]);
    proto::NodeProto& out = *graph.add_node();
    // Only the model's own nodes have been made unique where other runtimes are to read them.
    out.set_name(outer_ && !node_names_.insert(node.name).second ? "" : node.name);
    if (const auto* composite = std::get_if<graph::Composite>(&node.op))
      return write_whole(node, *composite, out);

    for (const ValueId input : node.inputs)
      out.add_input(is_gap(node.op, out.input_size(), input) ? "" : name(input));
    write_outputs(node, out);
    write_operator(node.op, out);
    if (const auto* quantize = std::get_if<graph::Quantize>(&node.op);
        quantize && quantize->precision == DType::f32 &&
        graph_.type(node.inputs[1]) != DType::f32 && opset_of(file_.model) >= kOpsetOfPrecision)
      write_precision(DType::f32, out);
  }

  void write_outputs(const graph::Node& node, proto::NodeProto& out) const {
    graph::Split result;
    if (const auto* split = std::get_if<graph::Split>(&node.op)) result = *split;
    if (const auto* top = std::get_if<graph::TopK>(&node.op))
      result = {.part = top->gives_indices ? 1 : 0, .parts = 2};
    if (graph::is<graph::MaxPoolIndices>(node.op)) result = {.part = 1, .parts = 2};
    for (std::int64_t i = 0; i < result.parts; ++i)
      out.add_output(i == result.part ? name(node.outputs.front())
                                      : unused_name(node.outputs.front(), i));
  }

  void write_whole(const graph::Node& node, const graph::Composite& op, proto::NodeProto& out) {
    auto input = node.inputs.begin();
    for (const bool is_present : op.has_input) out.add_input(is_present ? name(*input++) : "");
    std::vector<std::string> captures;
    while (input != node.inputs.end()) captures.push_back(name(*input++));
    for (const bool is_present : op.has_output)
      out.add_output(is_present ? unused_name(node.outputs.front(), out.output_size()) : "");
    for (const graph::Use use : graph_.uses(node.outputs.front()))
      out.set_output(static_cast<int>(graph_.op<graph::Part>(use.node).output),
                     name(graph_.output(use.node)));

    write_composite(op, out);
    if (!op.domain.empty() && file_.domains.insert(op.domain).second) {
      proto::OperatorSetIdProto& imported = *file_.model.add_opset_import();
      imported.set_domain(std::string(op.domain));
      imported.set_version(1);
    }
    for (const auto& [role, body] : op.bodies) {
      proto::AttributeProto& attribute = *out.add_attribute();
      attribute.set_name(role);
      attribute.set_type(proto::AttributeProto::GRAPH);
      attribute.mutable_g()->set_name(role);
      GraphWriter(*body, file_, this).write(*attribute.mutable_g(), captures);
    }
  }

  void write_constant(ValueId value, proto::GraphProto& out) {
    const Tensor* tensor = graph_.constant(value);
    const auto names_it = [&](graph::Use use) {
      return !is_gap(graph_.node(use.node).op, use.input, value);
    };
    if (!tensor || (std::ranges::none_of(graph_.uses(value), names_it) && !graph_.is_output(value)))
      return;
    proto::TensorProto& initializer = *out.add_initializer();
    initializer.set_name(name(value));
    initializer.set_data_type(type_code(tensor->type()));
    for (const std::int64_t extent : tensor->shape()) initializer.add_dims(extent);
    const std::int64_t length = std::ssize(tensor->bytes());
    if (length <= file_.largest_inline_bytes)
      return initializer.set_raw_data(tensor->bytes().data(), length);

    const std::int64_t offset = round_up(end_of(file_.placements), kAlignment);
    initializer.set_data_location(proto::TensorProto::EXTERNAL);
    set_entry(*initializer.add_external_data(), "location", "weights");
    set_entry(*initializer.add_external_data(), "offset", std::to_string(offset));
    set_entry(*initializer.add_external_data(), "length", std::to_string(length));
    file_.placements.push_back({tensor, offset});
  }

  const Graph& graph_;
  File& file_;
  const GraphWriter* outer_;
  std::map<ValueId, std::string> captures_;
  std::set<std::string> node_names_;
};

GraphWriter::File write_model(const Graph& graph, std::int64_t opset,
                              std::int64_t largest_inline_bytes) {
  GraphWriter::File file{.largest_inline_bytes = largest_inline_bytes};
  file.model.set_ir_version(ir_version_of(opset));
  file.model.set_producer_name(std::string(kProducerName));
  file.model.add_opset_import()->set_version(opset);
  write_metadata(graph.metadata(), file.model);
  GraphWriter(graph, file).write(*file.model.mutable_graph());
  return file;
}

Tensor pack(const std::vector<Placement>& placements) {
  Tensor blob(DType::u8, {end_of(placements)});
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
  const GraphWriter::File file = write_model(graph, kExportedOpset, kLargestInlineBytes);
  return {serialize(file.model), pack(file.placements)};
}

std::string export_file(const Graph& graph) {
  return serialize(write_model(graph, oldest_opset(graph), INT64_MAX).model);
}

}  // namespace qfuse::onnx
