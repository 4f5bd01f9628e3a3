#include "onnx/composites.h"

#include <algorithm>
#include <memory>

#include "core/overloaded.h"
#include "expand/operators/definitions.h"
#include "onnx/translation.h"

// The nodes that stay whole until the shapes are known. Only the types of their outputs are needed
// before.

namespace qfuse::onnx {
namespace {

using namespace graph;
using Stored = proto::AttributeProto;

const expand::Definition* definition_of(const proto::NodeProto& node) {
  if (has_type(node, "Scatter")) return expand::find_definition("", "ScatterElements");
  return expand::find_definition(is_standard_domain(node.domain()) ? "" : node.domain(),
                                 node.op_type());
}

qfuse::Attribute value_of(const Stored& attribute) {
  switch (attribute.type()) {
    case Stored::INT: return attribute.i();
    case Stored::FLOAT: return attribute.f();
    case Stored::STRING: return attribute.s();
    case Stored::INTS: return std::vector(attribute.ints().begin(), attribute.ints().end());
    case Stored::FLOATS: return std::vector(attribute.floats().begin(), attribute.floats().end());
    case Stored::STRINGS:
      return std::vector(attribute.strings().begin(), attribute.strings().end());
    default: unsupported("the attribute '{}' has the wrong type", attribute.name());
  }
}

/// Gives the attributes the meaning that they have in the newest opset.
void modernize(Composite& op, std::int64_t opset) {
  const std::string_view name = op.signature.name;
  if (name == "Scan" && opset < 9) unsupported("the Scan of opset 8 is not supported");
  if (name == "RoiAlign" && opset < 16)
    op.attributes.try_emplace("coordinate_transformation_mode", "output_half_pixel");
  if (name == "GridSample" && op.attributes.contains("mode"))
    if (auto* mode = std::get_if<std::string>(&op.attributes["mode"]);
        mode && mode->starts_with("bi"))
      mode->erase(0, 2);
  // Which of its inputs and attributes these have depends on the opset.
  const auto reduction = op.attributes.find("reduction");
  if (name == "Attention" ||
      (reduction != op.attributes.end() && reduction->second == qfuse::Attribute("mean")))
    op.oldest_opset = std::max(op.oldest_opset, opset);
}

class CompositeReader {
 public:
  explicit CompositeReader(Translation& node)
      : node_(node), definition_(*definition_of(node.node())) {
    op_ = {{definition_.name, 0, SIZE_MAX, SIZE_MAX}, definition_.domain, definition_.oldest_opset};
    for (const std::string_view name : definition_.attributes) node.attributes().ignore(name);
    for (const Stored& attribute : node.node().attribute()) {
      if (attribute.has_g()) continue;
      op_.attributes[attribute.name()] = value_of(attribute);
      if (definition_.custom) node.attributes().ignore(attribute.name());
    }
    if (!definition_.custom) modernize(op_, node.opset());

    if (node.input_count() > definition_.most_inputs)
      unsupported("it has {} inputs; expected at most {}", node.input_count(),
                  definition_.most_inputs);
    for (std::size_t i = 0; i < std::max(node.input_count(), definition_.fewest_inputs); ++i) {
      op_.has_input.push_back(i < definition_.fewest_inputs || node.optional_input(i));
      if (op_.has_input.back()) inputs_.push_back(node.input(i));
    }
    for (const std::string& name : node.node().output()) op_.has_output.push_back(!name.empty());
  }

  void define() && {
    const std::vector<Part> parts = definition_.custom           ? plain_outputs()
                                    : definition_.name == "If"   ? branches()
                                    : definition_.name == "Loop" ? loop()
                                    : definition_.name == "Scan" ? scan()
                                                                 : plain_outputs();
    const std::vector<ValueId>& captures = node_.source().captures;
    inputs_.insert(inputs_.end(), captures.begin(), captures.end());
    op_.captures = captures.size();
    const ValueId whole = node_.add(std::move(op_), inputs_);
    for (std::size_t output = 0; output < node_.output_count(); ++output) {
      if (!node_.needs(output)) continue;
      if (output >= parts.size())
        unsupported("its output '{}' is not supported", node_.source().outputs[output]);
      Part part = parts[output];
      part.output = output;
      node_.define(part, {whole}, output);
    }
  }

 private:
  bool is_run_time(std::size_t input) const {
    return node_.optional_input(input) && node_.graph().is_run_time(node_.input(input));
  }

  std::vector<Part> plain_outputs() {
    const bool reads_data = std::ranges::any_of(
        inputs_, [&](ValueId input) { return node_.graph().is_run_time(input); });
    std::vector<Part> parts;
    for (const expand::Output& output : definition_.outputs) {
      const DType type = inputs_.empty()
                             ? node_.attributes().get("dtype", DType::f32)
                             : output.type.value_or(node_.type(node_.input(output.like)));
      parts.push_back(
          {0, type, reads_data && output.is_run_time, output.is_sequence, output.decides_size});
    }
    return parts;
  }

  /// What its outputs are like.
  std::vector<Part> read_body(std::string_view name, const Operands& arguments) {
    node_.attributes().require(name);
    node_.attributes().find(name, Stored::GRAPH);
    const auto body = std::make_shared<const Graph>(node_.source().import_body(name, arguments));
    op_.bodies.emplace(name, body);
    std::vector<Part> parts;
    for (const Port& output : body->outputs())
      parts.push_back({0, body->type(output.value), body->is_run_time(output.value),
                       body->value(output.value).is_sequence,
                       body->depends_on_sizes(output.value)});
    return parts;
  }

  Operands arguments_from(std::size_t first) const {
    std::vector<ValueId> values;
    for (std::size_t i = first; i < node_.input_count(); ++i) values.push_back(node_.input(i));
    return operands_of(node_.graph(), values);
  }

  std::vector<Part> branches() {
    std::vector<Part> parts = read_body("then_branch", {});
    const std::vector<Part> others = read_body("else_branch", {});
    if (!std::ranges::equal(parts, others, {}, &Part::type, &Part::type))
      unsupported("its branches differ in the number or the types of their outputs");
    for (std::size_t i = 0; i < parts.size(); ++i) {
      parts[i].is_run_time |= others[i].is_run_time || is_run_time(0);
      parts[i].decides_size |= others[i].decides_size || is_run_time(0);
    }
    return parts;
  }

  /// The first `carried` of the outputs stand for inputs too, from `first` on.
  void require_carried(std::vector<Part>& parts, std::size_t first, std::size_t carried) const {
    if (parts.size() < carried) unsupported("its body has too few outputs");
    for (std::size_t i = 0; i < carried; ++i) parts[i].is_run_time |= is_run_time(first + i);
  }

  std::vector<Part> loop() {
    Operands arguments = arguments_from(2);
    const std::size_t carried = arguments.size();
    arguments.insert(arguments.begin(), {{{.type = DType::i64}}, {{.type = DType::boolean}}});
    std::vector<Part> parts = read_body("body", arguments);
    if (parts.empty()) unsupported("its body gives no condition");
    const bool data_decides = is_run_time(0) || is_run_time(1) || parts.front().is_run_time;
    parts.erase(parts.begin());
    require_carried(parts, 2, carried);
    for (Part& part : parts) {
      part.is_run_time |= data_decides;
      part.decides_size |= data_decides;
    }
    return parts;
  }

  std::vector<Part> scan() {
    const auto scanned = node_.attributes().required<std::int64_t>("num_scan_inputs");
    if (scanned < 1 || scanned > std::ssize(inputs_))
      unsupported("num_scan_inputs is {}; expected 1 to {}", scanned, inputs_.size());
    std::vector<Part> parts = read_body("body", arguments_from(0));
    require_carried(parts, 0, inputs_.size() - scanned);
    return parts;
  }

  Translation& node_;
  const expand::Definition& definition_;
  Composite op_;
  std::vector<ValueId> inputs_;
};

}  // namespace

Translator find_composite(const proto::NodeProto& node) {
  if (definition_of(node) == nullptr) return nullptr;
  return [](Translation& translation) { CompositeReader(translation).define(); };
}

bool is_custom(const proto::NodeProto& node) {
  return expand::find_custom_definition(node.domain(), node.op_type()) != nullptr;
}

void write_composite(const Composite& op, proto::NodeProto& node) {
  node.set_op_type(std::string(op.signature.name));
  if (!op.domain.empty()) node.set_domain(std::string(op.domain));
  for (const auto& [name, value] : op.attributes) {
    Stored& out = *node.add_attribute();
    out.set_name(name);
    const auto list = [](auto* field, const auto& values, Stored::AttributeType type) {
      field->Add(values.begin(), values.end());
      return type;
    };
    out.set_type(
        std::visit(Overloaded{[&](std::int64_t i) { return out.set_i(i), Stored::INT; },
                              [&](float f) { return out.set_f(f), Stored::FLOAT; },
                              [&](const std::string& s) { return out.set_s(s), Stored::STRING; },
                              [&](const std::vector<std::int64_t>& all) {
                                return list(out.mutable_ints(), all, Stored::INTS);
                              },
                              [&](const std::vector<float>& all) {
                                return list(out.mutable_floats(), all, Stored::FLOATS);
                              },
                              [&](const std::vector<std::string>& all) {
                                return list(out.mutable_strings(), all, Stored::STRINGS);
                              }},
                   value));
  }
}

}  // namespace qfuse::onnx
