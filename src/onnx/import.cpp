#include "onnx/import.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "core/elements.h"
#include "core/files.h"
#include "graph/infer.h"
#include "graph/verify.h"
#include "onnx/model.h"
#include "onnx/operators.h"
#include "onnx/outline.h"
#include "onnx/tensors.h"
#include "onnx/unsupported.h"

namespace qfuse::onnx {
namespace {

using graph::ValueId;
using Kind = Definition::Kind;

std::string type_of(const proto::NodeProto& node) {
  return is_standard_domain(node.domain()) ? node.op_type()
                                           : formatted("{}::{}", node.domain(), node.op_type());
}

class Importer {
 public:
  Importer(std::string_view bytes, ExternalData external)
      : model_(parse_model(bytes)),
        source_(*model_.mutable_graph()),
        outline_(outline_of(source_)),
        external_(std::move(external)) {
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
      unsupported("it is {}; expected float32, float16, int8 or uint8", to_string(type));
  }

  /// The graph knows this too, but not for what lies behind an unsupported node.
  void track_run_time(const proto::NodeProto& node) {
    const auto is_run_time = [&](const std::string& name) { return run_time_.contains(name); };
    if (has_type(node, "Shape") || std::ranges::none_of(node.input(), is_run_time)) return;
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
    auto [op, axes] = read_operator(node);
    check_outputs(node);
    std::vector<std::string> names = input_names(node);
    if (has_type(node, "Neg") && names.size() == 1)
      names.push_back(add_number(node, "sign", -1, names.front()));
    if (has_type(node, "Max") || has_type(node, "Min")) names = as_inputs_of_clip(node, names);
    if (!axes.empty()) names.push_back(add_parameter(node, "axes", integer_list(axes)));

    graph::Operands operands;
    std::vector<ValueId> inputs;
    for (const std::string& name : names) {
      operands.push_back({{name}, run_time_.contains(name)});
      if (const std::optional<ValueId> value = resolve(name)) inputs.push_back(*value);
    }
    try {
      graph::check_signature(op, operands);
      if (inputs.size() < names.size()) return check_known_types(inputs);
      graph_.add_node(outline_.node_names[position], std::move(op), std::move(inputs),
                      node.output(0), absorbed_by(position));
    } catch (const Error& error) {
      throw Unsupported(error.what());
    }
  }

  /// Behind an unsupported node some types are unknown, so the operator's own rules cannot apply.
  void check_known_types(const std::vector<ValueId>& inputs) const {
    for (const ValueId input : inputs) {
      const DType type = graph_.type(input);
      if (!graph::is_run_time_type(type) && type != DType::i32 && type != DType::i64)
        unsupported("'{}' is {}, which is not supported", graph_.name(input), to_string(type));
    }
  }

  void check_outputs(const proto::NodeProto& node) const {
    for (int i = 1; i < node.output_size(); ++i) {
      if (node.output(i).empty()) continue;
      if (has_type(node, "BatchNormalization"))
        unsupported("it is in training mode; export the model in evaluation mode");
      if (needed_.contains(node.output(i)))
        unsupported("its output '{}' is used, but only the first is supported", node.output(i));
    }
  }

  std::vector<std::string> input_names(const proto::NodeProto& node) {
    std::vector<std::string> names(node.input().begin(), node.input().end());
    while (!names.empty() && names.back().empty()) names.pop_back();
    if (has_type(node, "Dropout") && names.size() > 1) {
      if (names.size() > 2 && !is_constant_false(names[2]))
        unsupported("it may be in training mode; export the model in evaluation mode");
      names.resize(1);
    }
    if (has_type(node, "Clip") && names.size() > 2 && names[1].empty() && !names[2].empty())
      names[1] = add_number(node, "min", -HUGE_VALF, names[2]);
    if (const auto gap = std::ranges::find(names, ""); gap != names.end())
      unsupported("its input number {} is missing", gap - names.begin());
    return names;
  }

  std::vector<std::string> as_inputs_of_clip(const proto::NodeProto& node,
                                             std::vector<std::string> names) {
    if (names.size() != 2 || (run_time_.contains(names[0]) && run_time_.contains(names[1])))
      unsupported("it is supported only between one tensor and one constant number");
    if (run_time_.contains(names[1])) std::swap(names[0], names[1]);
    if (has_type(node, "Min"))
      names.insert(names.begin() + 1, add_number(node, "min", -HUGE_VALF, names[1]));
    return names;
  }

  bool is_constant_false(const std::string& name) {
    const std::optional<ValueId> value = resolve(name);
    const Tensor* flag = value ? graph_.constant(*value) : nullptr;
    return flag && *flag == Tensor(DType::boolean, flag->shape());
  }

  /// Makes an input of what `node` states as an attribute, or leaves out.
  std::string add_parameter(const proto::NodeProto& node, std::string_view role, Tensor tensor) {
    std::string name = formatted("{}#{}", node.output(0), role);
    while (outline_.definitions.contains(name) || graph_.find_value(name)) name += '#';
    graph_.add_constant(name, std::move(tensor));
    return name;
  }

  /// A parameter that is a half if the value named `like` is one.
  std::string add_number(const proto::NodeProto& node, std::string_view role, float number,
                         const std::string& like) {
    const std::optional<ValueId> value = resolve(like);
    const bool is_half = value && graph_.type(*value) == DType::f16;
    return add_parameter(node, role,
                         from_floats(is_half ? DType::f16 : DType::f32, {}, std::array{number}));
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
