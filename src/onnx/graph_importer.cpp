#include "onnx/graph_importer.h"

#include <algorithm>
#include <unordered_set>

#include "graph/infer.h"
#include "graph/reference/reference.h"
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

/// A body holds a copy of an outer constant up to this size, as some translations read theirs.
constexpr std::int64_t kLargestCopiedConstant = 64;

std::string type_of(const proto::NodeProto& node) {
  return is_standard_domain(node.domain()) ? node.op_type()
                                           : formatted("{}::{}", node.domain(), node.op_type());
}

bool has_any_type(const proto::NodeProto& node, std::initializer_list<std::string_view> types) {
  return std::ranges::any_of(types, [&](std::string_view type) { return has_type(node, type); });
}

void translate_plainly(Translation& node) {
  graph::Op op = find_operator(node.node());
  read_attributes_into(node.attributes(), op);
  const std::vector<ValueId> inputs = node.inputs_for(op);
  if (auto* quantize = std::get_if<graph::Quantize>(&op)) quantize->precision = precision_of(node);
  node.define(op, inputs);
}

/// Null for a node that is just one of graph::Op, or is not supported.
Translator find_translator(const Translation::Source& source) {
  if (is_custom(source.node)) return find_composite(source.node);
  for (const Translator found :
       {find_old_operator(source.node, source.opset), find_unusual_qdq(source),
        find_composition(source.node), find_quantized_operator(source.node),
        find_fused_operator(source.node), find_composite(source.node)})
    if (found) return found;
  return nullptr;
}

/// The type of the results of a node that reads NarrowCodes. Arithmetic on them would not wrap
/// around as the file's does, so it is refused.
const NarrowCodes* codes_passed_on(const Translation::Source& source) {
  const proto::NodeProto& node = source.node;
  const auto found = std::ranges::find_if(source.narrow_codes, std::identity{});
  if (found == source.narrow_codes.end() || node.op_type() == "QuantizeLinear" ||
      node.op_type() == "DequantizeLinear" || has_any_type(node, {"Cast", "Shape"}))
    return nullptr;
  if (!has_any_type(node, {"Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "Identity",
                           "MaxPool", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze",
                           "Tile", "Transpose", "Unsqueeze"}))
    unsupported("'{}' is {}, which is supported only for the codes of Q and DQ",
                node.input(static_cast<int>(found - source.narrow_codes.begin())), (*found)->name);
  return *found;
}

/// Imports the model's graph, or the body of a node.
class Importer {
 public:
  Importer(proto::GraphProto& source, ImportState& state, Importer* outer)
      : source_(source),
        state_(state),
        outer_(outer),
        outline_(outline_of(source, outer != nullptr)) {
    for (int i = 0; state.is_written_by_qfuse && i < source_.node_size(); ++i)
      if (!source_.node(i).name().empty()) outline_.node_names[i] = source_.node(i).name();
    for (const auto& output : source_.output()) needed_.insert(output.name());
    for (const int position : outline_.order)
      for (std::string& name : names_read_by(source_.node(position)))
        needed_.insert(std::move(name));
  }

  graph::Graph import_model() && {
    for (const proto::ValueInfoProto& input : source_.input())
      collect(formatted("the input '{}'", input.name()), [&] { import_input(input); });
    for (const proto::ValueInfoProto& output : source_.output())
      if (is_widened(output)) renamed_[output.name()] = unused_name(output.name() + "#float32");
    import_nodes();
    for (const proto::ValueInfoProto& output : source_.output())
      collect(formatted("the output '{}'", output.name()), [&] { import_output(output); });
    return std::move(graph_);
  }

 private:
  /// Carries on past an unsupported part, so that one error can list them all.
  void collect(const std::string& part, const std::function<void()>& import) {
    try {
      import();
    } catch (const Unsupported& reason) {
      state_.refusals += formatted("\n  {}: {}", part, reason.what());
    } catch (const Error& error) {
      fail("{}: {}", part, error.what());
    }
  }

  void import_nodes() {
    for (const int position : outline_.order) {
      const proto::NodeProto& node = source_.node(position);
      track_run_time(node);
      collect(formatted("{} '{}'", type_of(node), outline_.node_names[position]),
              [&] { import_node(position); });
    }
  }

  void import_input(const proto::ValueInfoProto& input) {
    if (outline_.definitions.at(input.name()).kind != Kind::input) return;
    run_time_.insert(input.name());
    if (!input.type().has_tensor_type()) unsupported("it is not a tensor");
    graph_.add_input(input.name(), read_type(input.type().tensor_type().elem_type()),
                     read_declared_shape(input));
  }

  /// Whether it is a float64 output that a node may compute in float32.
  bool is_widened(const proto::ValueInfoProto& output) const {
    const Definition& definition = outline_.definitions.at(output.name());
    return output.type().tensor_type().elem_type() == type_code(DType::f64) &&
           definition.kind == Kind::node &&
           !has_type(source_.node(definition.position), "Constant") && !state_.is_written_by_qfuse;
  }

  void import_output(const proto::ValueInfoProto& output) {
    const std::string& name = output.name();
    std::optional<ValueId> value = resolve(name);
    if (!value) return;
    if (graph_.value(*value).is_sequence) unsupported("it is not a tensor");
    if (const NarrowCodes* codes = narrow_codes_of(name))
      unsupported("the element type {} is not supported", codes->name);
    if (renamed_.contains(name))
      value = graph_.find_value(name)
                  ? graph_.find_value(name)
                  : graph_.add_node(name + " to float64", graph::Cast{DType::f64}, {*value}, name);
    graph_.add_output(*value, read_declared_shape(output));
  }

  /// `captures` are the outer values of these names.
  graph::Graph import_body(const graph::Operands& arguments, const std::vector<std::string>& names,
                           const graph::Operands& captures) && {
    const std::size_t refused_before = state_.refusals.size();
    std::size_t next = 0;
    for (const proto::ValueInfoProto& input : source_.input()) {
      if (outline_.definitions.at(input.name()).kind != Kind::input) continue;
      if (next < arguments.size())
        add_argument(input.name(), arguments[next], read_declared_shape(input));
      ++next;
    }
    if (next != arguments.size())
      unsupported("its body has {} inputs; expected {}", next, arguments.size());
    // The node's other body may capture a name that this one defines.
    for (std::size_t i = 0; i < names.size(); ++i)
      add_argument(outline_.definitions.contains(names[i]) ? unused_name(names[i]) : names[i],
                   captures[i], {});
    import_nodes();
    if (state_.refusals.size() > refused_before) unsupported("its body holds the nodes above");

    for (const proto::ValueInfoProto& output : source_.output()) {
      const std::optional<ValueId> value = resolve(output.name());
      if (!value) unsupported("nothing defines the output '{}' of its body", output.name());
      if (narrow_codes_of(output.name())) unsupported("its body gives codes of 4 or 16 bits");
      // An output must be a value of the body's own, and of no other output.
      const bool is_own =
          graph_.producer(*value) && !graph_.is_output(*value) && graph_.type(*value) != DType::f64;
      graph_.add_output(is_own ? *value
                               : graph_.add_node(output.name(), graph::Identity{},
                                                 {narrowed(*value)}, unused_name(output.name())),
                        read_declared_shape(output));
    }
    return std::move(graph_);
  }

  void add_argument(const std::string& name, const graph::Operand& like,
                    graph::DeclaredShape declared) {
    graph_.add_argument({.name = name, .type = like.type, .is_sequence = like.is_sequence},
                        like.run_time, std::move(declared));
  }

  bool is_taken(const std::string& name) const {
    return outline_.definitions.contains(name) || (outer_ && outer_->is_taken(name));
  }

  std::string unused_name(std::string name) const {
    while (is_taken(name) || graph_.find_value(name)) name += '#';
    return name;
  }

  bool is_run_time(const std::string& name) const {
    const std::optional<ValueId> value = graph_.find_value(name_in_graph(name));
    return value ? graph_.is_run_time(*value) : run_time_.contains(name);
  }

  /// The graph knows this too, but not for what lies behind an unsupported node.
  void track_run_time(const proto::NodeProto& node) {
    const int read =
        has_type(node, "CastLike") ? std::min(node.input_size(), 1) : node.input_size();
    if (has_any_type(node, {"Shape", "Size"}) ||
        std::none_of(node.input().begin(), node.input().begin() + read,
                     [&](const std::string& name) { return is_run_time(name); }))
      return;
    for (const std::string& output : node.output())
      if (!output.empty()) run_time_.insert(output);
  }

  void import_node(int position) {
    proto::NodeProto& node = *source_.mutable_node(position);
    if (has_type(node, "Constant")) {
      check_outputs(node);
      if (node.attribute_size() > 0) note_codes(node.output(0), node.attribute(0).t());
      graph_.add_constant(node.output(0), take_constant(node, state_.external));
      return;
    }
    Translation::Source source = source_of(position);
    const Translator translate = find_translator(source);
    if (!translate) check_plain_node(node);
    if (!find_composite(node)) check_outputs(node);
    const NarrowCodes* passed_on = codes_passed_on(source);

    const auto is_missing = [&](const std::string& name) {
      return !name.empty() && !resolve(name);
    };
    // It resolves them all, since each may be refused.
    if (std::ranges::count_if(names_read_by(node), is_missing) > 0)
      return find_refusals_in_bodies(node);
    connect(source, node);

    Translation translation(graph_, std::move(source));
    translation.narrow_results = passed_on;
    try {
      (translate ? translate : translate_plainly)(translation);
    } catch (const Error& error) {
      throw Unsupported(error.what());
    }
    translation.attributes().finish();
    for (const std::string& name : node.output())
      if (translation.narrow_results) narrow_codes_[name] = translation.narrow_results;
    if (translation.source().narrows_doubles && has_type(node, "Cast") &&
        translation.attributes().get("to", DType::f32) == DType::f64)
      state_.has_narrowed_doubles = true;
  }

  /// Without the values that it reads.
  Translation::Source source_of(int position) {
    const proto::NodeProto& node = source_.node(position);
    Translation::Source source{node, state_.opset, outline_.node_names[position],
                               absorbed_by(position)};
    source.is_written_by_qfuse = state_.is_written_by_qfuse;
    source.is_taken = [this](const std::string& name) { return is_taken(name); };
    for (const std::string& name : node.output()) {
      source.needed.push_back(!name.empty() && needed_.contains(name));
      source.outputs.push_back(name_in_graph(name));
    }
    for (const std::string& name : node.input())
      source.narrow_codes.push_back(name.empty() ? nullptr : narrow_codes_of(name));
    return source;
  }

  void connect(Translation::Source& source, proto::NodeProto& node) {
    const auto is_single = [&](const std::string& name) {
      return !name.empty() && graph_.type(*resolve(name)) == DType::f32;
    };
    // What is computed once, at build time, keeps its doubles, unless it meets narrowed ones.
    const bool narrows =
        outer_ || find_composite(node) ||
        std::ranges::any_of(node.output(),
                            [&](const auto& name) { return run_time_.contains(name); }) ||
        (state_.has_narrowed_doubles && !has_type(node, "Cast") &&
         std::ranges::any_of(node.input(), is_single));
    source.narrows_doubles = narrows && !state_.is_written_by_qfuse;
    const auto read = [&](const std::string& name) {
      const ValueId value = *resolve(name);
      return narrows && !has_type(node, "Cast") ? narrowed(value) : value;
    };
    for (const std::string& name : node.input())
      source.inputs.push_back(name.empty() ? std::nullopt : std::optional(read(name)));
    while (!source.inputs.empty() && !source.inputs.back()) source.inputs.pop_back();

    std::vector<std::string> names = captures_of(node);
    std::erase_if(names,
                  [&](const std::string& name) { return copied_constant(name).has_value(); });
    for (const std::string& name : names) source.captures.push_back(read(name));
    source.import_body = [this, &node, names,
                          captures = graph::operands_of(graph_, source.captures)](
                             std::string_view attribute, const graph::Operands& arguments) {
      auto& body =
          *std::ranges::find(*node.mutable_attribute(), attribute, &proto::AttributeProto::name);
      return Importer(*body.mutable_g(), state_, this).import_body(arguments, names, captures);
    };
  }

  /// A float32 in place of a float64.
  ValueId narrowed(ValueId value) {
    if (graph_.type(value) != DType::f64) return value;
    state_.has_narrowed_doubles = true;
    const auto [entry, is_new] = singles_.try_emplace(value);
    if (!is_new) return entry->second;
    const std::string name = unused_name(graph_.name(value) + "#float32");
    const Tensor* doubles = graph_.constant(value);
    return entry->second = doubles ? graph_.add_constant(
                                         name, graph::reference::converted(*doubles, DType::f32))
                                   : graph_.add_node(graph_.name(value) + " to float32",
                                                     graph::Cast{DType::f32}, {value}, name);
  }

  /// Of a node whose own inputs lie behind an unsupported one.
  void find_refusals_in_bodies(proto::NodeProto& node) {
    for (proto::AttributeProto& attribute : *node.mutable_attribute())
      if (attribute.has_g()) Importer(*attribute.mutable_g(), state_, this).import_nodes();
  }

  /// Finds what it can without types, so also behind an unsupported node.
  void check_plain_node(const proto::NodeProto& node) const {
    graph::Op op = find_operator(node);
    AttributeReader attributes(node);
    read_attributes_into(attributes, op);
    attributes.finish();
    graph::Operands operands;
    for (const std::string& name : node.input()) operands.push_back({{name}, is_run_time(name)});
    while (!operands.empty() && operands.back().name.empty()) operands.pop_back();
    if (!attributes.old_input().empty()) operands.emplace_back();
    try {
      graph::check_signature(op, operands);
    } catch (const Error& error) {
      throw Unsupported(error.what());
    }
  }

  void check_outputs(const proto::NodeProto& node) const {
    if (has_any_type(node, {"Dropout", "DynamicQuantizeLinear", "LayerNormalization", "MaxPool",
                            "Split", "TopK"}) ||
        node.op_type() == "SkipLayerNormalization")
      return;
    for (int i = 1; i < node.output_size(); ++i) {
      if (node.output(i).empty()) continue;
      if (has_type(node, "BatchNormalization"))
        unsupported("it is in training mode; export the model in evaluation mode");
      if (needed_.contains(node.output(i)))
        unsupported("its output '{}' is used, but only the first is supported", node.output(i));
    }
  }

  const std::string& name_in_graph(const std::string& name) const {
    const auto found = renamed_.find(name);
    return found == renamed_.end() ? name : found->second;
  }

  std::optional<Tensor> copied_constant(const std::string& name) {
    const std::optional<ValueId> value = resolve(name);
    const Tensor* elements = value ? graph_.constant(*value) : nullptr;
    return elements && elements->size() <= kLargestCopiedConstant ? std::optional(*elements)
                                                                  : std::nullopt;
  }

  void note_codes(const std::string& name, const proto::TensorProto& tensor) {
    if (const NarrowCodes* codes = find_narrow_codes(tensor.data_type()))
      narrow_codes_[name] = codes;
  }

  const NarrowCodes* narrow_codes_of(const std::string& name) {
    const auto definition = outline_.definitions.find(name);
    if (definition == outline_.definitions.end())
      return outer_ ? outer_->narrow_codes_of(name) : nullptr;
    if (definition->second.kind == Kind::initializer)
      note_codes(name, source_.initializer(definition->second.position));
    return narrow_codes_.contains(name) ? narrow_codes_.at(name) : nullptr;
  }

  /// Loads an initializer on its first use. Absent for what an unsupported part would define.
  std::optional<ValueId> resolve(const std::string& name) {
    if (const std::optional<ValueId> value = graph_.find_value(name_in_graph(name))) return value;
    if (!outline_.definitions.contains(name)) {
      const std::optional<Tensor> copy = outer_ ? outer_->copied_constant(name) : std::nullopt;
      return copy ? std::optional(graph_.add_constant(name, *copy)) : std::nullopt;
    }
    const Definition& definition = outline_.definitions.at(name);
    if (definition.kind == Kind::sparse_initializer)
      unsupported("'{}' is a sparse tensor; expected a dense one", name);
    if (definition.kind != Kind::initializer) return std::nullopt;
    try {
      const auto take = narrow_codes_of(name) ? take_narrow_codes : take_tensor;
      return graph_.add_constant(
          name, take(*source_.mutable_initializer(definition.position), state_.external));
    } catch (const Unsupported& reason) {
      unsupported("'{}': {}", name, reason.what());
    } catch (const Error& error) {
      fail("the tensor '{}': {}", name, error.what());
    }
  }

  std::vector<std::string> absorbed_by(int position) const {
    std::vector<std::string> names;
    while (outer_ == nullptr) {
      const auto found = state_.metadata.find(absorbed_key(position, names.size()));
      if (found == state_.metadata.end()) break;
      names.push_back(found->second);
    }
    return names;
  }

  proto::GraphProto& source_;
  ImportState& state_;
  Importer* outer_;  ///< Null for the model's own graph.
  Outline outline_;
  std::unordered_set<std::string> needed_;
  std::unordered_set<std::string> run_time_;
  std::unordered_map<std::string, std::string> renamed_;  ///< Outputs before they widen to float64.
  std::unordered_map<ValueId, ValueId> singles_;          ///< See narrowed().
  std::unordered_map<std::string, const NarrowCodes*> narrow_codes_;
  graph::Graph graph_;
};

}  // namespace

graph::Graph import_graph(proto::GraphProto& graph, ImportState& state) {
  return Importer(graph, state, nullptr).import_model();
}

}  // namespace qfuse::onnx
