#include "onnx/import.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/files.h"
#include "graph/infer.h"
#include "graph/verify.h"
#include "onnx/model.h"
#include "onnx/operators.h"
#include "onnx/outline.h"
#include "onnx/tensors.h"
#include "onnx/translation.h"
#include "onnx/unsupported.h"

namespace qfuse::onnx {
namespace {

using graph::ValueId;
using Kind = Definition::Kind;

std::string type_of(const proto::NodeProto& node) {
  return is_standard_domain(node.domain()) ? node.op_type()
                                           : formatted("{}::{}", node.domain(), node.op_type());
}

void translate_plainly(Translation& node) {
  graph::Op op = find_operator(node.node());
  read_attributes_into(node.attributes(), op);
  const std::vector<ValueId> inputs = node.inputs_for(op);
  if (auto* quantize = std::get_if<graph::Quantize>(&op)) quantize->precision = precision_of(node);
  node.define(op, inputs);
}

class Importer {
 public:
  Importer(std::string_view bytes, ExternalData external)
      : model_(parse_model(bytes)),
        source_(*model_.mutable_graph()),
        outline_(outline_of(source_)),
        external_(std::move(external)) {
    for (int i = 0; model_.producer_name() == kProducerName && i < source_.node_size(); ++i)
      if (!source_.node(i).name().empty()) outline_.node_names[i] = source_.node(i).name();
    for (const auto& entry : model_.metadata_props()) metadata_[entry.key()] = entry.value();
    for (const auto& output : source_.output()) needed_.insert(output.name());
    for (const int position : outline_.order)
      needed_.insert(source_.node(position).input().begin(), source_.node(position).input().end());
  }

  graph::Graph run() && {
    for (const proto::ValueInfoProto& input : source_.input())
      collect(formatted("the input '{}'", input.name()), [&] { import_input(input); });
    for (const int position : outline_.order) {
      const proto::NodeProto& node = source_.node(position);
      track_run_time(node);
      collect(formatted("{} '{}'", type_of(node), outline_.node_names[position]),
              [&] { import_node(position); });
    }
    for (const proto::ValueInfoProto& output : source_.output())
      collect(formatted("the output '{}'", output.name()), [&] { import_output(output); });
    if (!refusals_.empty())
      fail(
          "qfuse cannot run these parts of the model:{}\n"
          "  help: replace them, or cut the model before them with onnx.utils.extract_model",
          refusals_);
    graph::verify(graph_, "import");
    import_metadata();
    return std::move(graph_);
  }

 private:
  /// Carries on past an unsupported part, so that one error can list them all.
  void collect(const std::string& part, const std::function<void()>& import) {
    try {
      import();
    } catch (const Unsupported& reason) {
      refusals_ += formatted("\n  {}: {}", part, reason.what());
    } catch (const Error& error) {
      fail("{}: {}", part, error.what());
    }
  }

  void import_metadata() {
    graph::Metadata& kept = graph_.metadata();
    kept = {.graph_name = source_.name(),
            .description = model_.doc_string(),
            .graph_description = source_.doc_string(),
            .domain = model_.domain(),
            .version = model_.model_version()};
    for (const auto& entry : model_.metadata_props())
      if (!entry.key().starts_with(kAbsorbedPrefix))
        kept.properties.emplace_back(entry.key(), entry.value());
  }

  void import_input(const proto::ValueInfoProto& input) {
    if (outline_.definitions.at(input.name()).kind != Kind::input) return;
    run_time_.insert(input.name());
    if (!input.type().has_tensor_type()) unsupported("it is not a tensor");
    const DType type = read_type(input.type().tensor_type().elem_type());
    graph_.add_input(input.name(), type, read_declared_shape(input));
    check_port_type(type);
  }

  void import_output(const proto::ValueInfoProto& output) {
    const std::optional<ValueId> value = resolve(output.name());
    if (!value) return;
    check_port_type(graph_.type(*value));
    graph_.add_output(*value, read_declared_shape(output));
  }

  static void check_port_type(DType type) {
    if (!graph::is_run_time_type(type))
      unsupported(
          "it is {}; expected a float of at most 32 bits, int8, uint8, int32, int64 or bool",
          to_string(type));
  }

  /// The graph knows this too, but not for what lies behind an unsupported node.
  void track_run_time(const proto::NodeProto& node) {
    const auto is_run_time = [&](const std::string& name) { return run_time_.contains(name); };
    const int read =
        has_type(node, "CastLike") ? std::min(node.input_size(), 1) : node.input_size();
    if (has_type(node, "Shape") || has_type(node, "Size") ||
        std::none_of(node.input().begin(), node.input().begin() + read, is_run_time))
      return;
    for (const std::string& output : node.output())
      if (!output.empty()) run_time_.insert(output);
  }

  void import_node(int position) {
    proto::NodeProto& node = *source_.mutable_node(position);
    if (has_type(node, "Constant")) {
      check_outputs(node);
      graph_.add_constant(node.output(0), take_constant(node, external_));
      return;
    }
    Translator translate = find_composition(node);
    if (!translate) translate = find_quantized_operator(node);
    if (!translate) check_plain_node(node);
    check_outputs(node);

    Translation::Source source{node, opset_of(model_), outline_.node_names[position],
                               absorbed_by(position)};
    source.is_written_by_qfuse = model_.producer_name() == kProducerName;
    source.is_taken = [&](const std::string& name) { return outline_.definitions.contains(name); };
    for (const std::string& name : node.output())
      source.needed.push_back(!name.empty() && needed_.contains(name));
    bool is_behind_refusal = false;
    for (const std::string& name : node.input()) {
      source.inputs.push_back(name.empty() ? std::nullopt : resolve(name));
      is_behind_refusal = is_behind_refusal || (!name.empty() && !source.inputs.back());
    }
    if (is_behind_refusal) return check_known_types(source.inputs);
    while (!source.inputs.empty() && !source.inputs.back()) source.inputs.pop_back();

    Translation translation(graph_, std::move(source));
    try {
      (translate ? translate : translate_plainly)(translation);
    } catch (const Error& error) {
      throw Unsupported(error.what());
    }
    translation.attributes().finish();
  }

  /// Finds what it can without types, so also behind an unsupported node.
  void check_plain_node(const proto::NodeProto& node) const {
    graph::Op op = find_operator(node);
    AttributeReader attributes(node);
    read_attributes_into(attributes, op);
    attributes.finish();
    graph::Operands operands;
    for (const std::string& name : node.input())
      operands.push_back({{name}, run_time_.contains(name)});
    while (!operands.empty() && operands.back().name.empty()) operands.pop_back();
    if (!attributes.old_input().empty()) operands.emplace_back();
    try {
      graph::check_signature(op, operands);
    } catch (const Error& error) {
      throw Unsupported(error.what());
    }
  }

  /// Behind an unsupported node some types are unknown, so the operator's own rules cannot apply.
  void check_known_types(const std::vector<std::optional<ValueId>>& inputs) const {
    for (const std::optional<ValueId> input : inputs) {
      if (input && !graph::is_run_time_type(graph_.type(*input)))
        unsupported("'{}' is {}, which is not supported", graph_.name(*input),
                    to_string(graph_.type(*input)));
    }
  }

  void check_outputs(const proto::NodeProto& node) const {
    for (const std::string_view type :
         {"Dropout", "DynamicQuantizeLinear", "LayerNormalization", "MaxPool", "Split", "TopK"})
      if (has_type(node, type)) return;
    for (int i = 1; i < node.output_size(); ++i) {
      if (node.output(i).empty()) continue;
      if (has_type(node, "BatchNormalization"))
        unsupported("it is in training mode; export the model in evaluation mode");
      if (needed_.contains(node.output(i)))
        unsupported("its output '{}' is used, but only the first is supported", node.output(i));
    }
  }

  /// Loads an initializer on its first use. Absent for what an unsupported part would define.
  std::optional<ValueId> resolve(const std::string& name) {
    if (const std::optional<ValueId> value = graph_.find_value(name)) return value;
    const Definition& definition = outline_.definitions.at(name);
    if (definition.kind == Kind::sparse_initializer)
      unsupported("'{}' is a sparse tensor; expected a dense one", name);
    if (definition.kind != Kind::initializer) return std::nullopt;
    try {
      return graph_.add_constant(
          name, take_tensor(*source_.mutable_initializer(definition.position), external_));
    } catch (const Unsupported& reason) {
      unsupported("'{}': {}", name, reason.what());
    } catch (const Error& error) {
      fail("the tensor '{}': {}", name, error.what());
    }
  }

  std::vector<std::string> absorbed_by(int position) const {
    std::vector<std::string> names;
    while (true) {
      const auto found = metadata_.find(absorbed_key(position, names.size()));
      if (found == metadata_.end()) return names;
      names.push_back(found->second);
    }
  }

  proto::ModelProto model_;
  proto::GraphProto& source_;
  Outline outline_;
  ExternalData external_;
  std::unordered_map<std::string, std::string> metadata_;
  std::unordered_set<std::string> needed_;
  std::unordered_set<std::string> run_time_;
  std::string refusals_;
  graph::Graph graph_;
};

}  // namespace

graph::Graph import_file(const std::filesystem::path& path) {
  std::set<std::filesystem::path> data_files;
  return import_file(path, read_file(path), data_files);
}

graph::Graph import_file(const std::filesystem::path& path, std::string_view bytes,
                         std::set<std::filesystem::path>& data_files) {
  try {
    return Importer(bytes, data_beside(path, data_files)).run();
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

graph::Graph import_model(std::string_view model, const Tensor& weights) {
  return Importer(model, data_in(weights)).run();
}

}  // namespace qfuse::onnx
