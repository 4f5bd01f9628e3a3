#pragma once

#include <qfuse_onnx.pb.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "graph/infer.h"
#include "onnx/attribute_reader.h"
#include "onnx/operators.h"
#include "onnx/tensors.h"

namespace qfuse::onnx {

/// One ONNX node on its way to becoming nodes of the graph, which all take its name.
class Translation {
 public:
  using ValueId = graph::ValueId;

  struct Source {
    const proto::NodeProto& node;
    std::int64_t opset;
    std::string name;
    std::vector<std::string> absorbed;
    std::vector<std::optional<ValueId>> inputs;  ///< The last is present.
    std::vector<bool> needed;                    ///< For each output.
    /// Whether the file has a value of this name.
    std::function<bool(const std::string&)> is_taken;
    bool is_written_by_qfuse = false;
    std::vector<std::string> outputs;  ///< Their names in the graph.
    /// For each input, what the file's type is, if that is not the graph's.
    std::vector<const NarrowCodes*> narrow_codes;
    bool narrows_doubles = false;  ///< Whether it gives float32 where the file has float64.

    std::vector<ValueId> captures;
    /// Imports the graph in an attribute. Its inputs are like the `arguments`, and then the
    /// captures.
    std::function<graph::Graph(std::string_view attribute, const graph::Operands& arguments)>
        import_body;
  };

  /// What the file's type of its results is, if that is not the graph's.
  const NarrowCodes* narrow_results = nullptr;

  Translation(graph::Graph& graph, Source source)
      : graph_(graph), source_(std::move(source)), attributes_(source_.node) {}

  const graph::Graph& graph() const { return graph_; }
  const proto::NodeProto& node() const { return source_.node; }
  std::int64_t opset() const { return source_.opset; }
  bool is_written_by_qfuse() const { return source_.is_written_by_qfuse; }
  const Source& source() const { return source_; }
  AttributeReader& attributes() { return attributes_; }

  std::size_t input_count() const { return source_.inputs.size(); }
  std::size_t output_count() const { return source_.needed.size(); }
  bool needs(std::size_t output) const { return output < output_count() && source_.needed[output]; }

  std::optional<ValueId> optional_input(std::size_t number) const {
    return number < input_count() ? source_.inputs[number] : std::nullopt;
  }

  ValueId input(std::size_t number) const {
    if (const std::optional<ValueId> value = optional_input(number)) return *value;
    unsupported("its input number {} is missing", number);
  }

  ValueId input_or_gap(std::size_t number) {
    return optional_input(number) ? input(number) : constant({});
  }

  /// An empty constant stands for each optional one that is absent. A list that older opsets give
  /// as an attribute comes last.
  std::vector<ValueId> inputs_for(const graph::Op& op) {
    std::vector<ValueId> inputs;
    for (std::size_t i = 0; i < input_count(); ++i)
      inputs.push_back(may_be_gap(op, i) ? input_or_gap(i) : input(i));
    if (!attributes_.old_input().empty()) inputs.push_back(integers(attributes_.old_input()));
    return inputs;
  }

  DType type(ValueId value) const { return graph_.type(value); }

  ValueId constant(Tensor tensor) { return graph_.add_constant(fresh_name(), std::move(tensor)); }
  ValueId integers(const std::vector<std::int64_t>& values) {
    return constant(integer_list(values));
  }
  ValueId number(float value, DType type) { return constant(scalar(value, type)); }

  /// A scalar, or a list that runs along an axis of x, in a shape that broadcasts to x.
  ValueId along_axis(ValueId list, ValueId x, std::int64_t axis) {
    using namespace graph;
    const Tensor* stored = graph_.constant(list);
    if (stored && stored->size() == 1) return constant(stored->reshaped({}));
    if (axis == -1) return list;
    const ValueId ones =
        add(Combine{Combine::Kind::min}, {add(ShapeOf{axis + 1}, {x}), integers({1})});
    return add(Reshape{}, {list, add(Concat{}, {integers({-1}), ones})});
  }

  /// A step on the way.
  ValueId add(graph::Op op, std::vector<ValueId> inputs) {
    return graph_.add_node(source_.name, std::move(op), std::move(inputs), fresh_name());
  }

  /// The step that gives an output of the node.
  ValueId define(graph::Op op, std::vector<ValueId> inputs, std::size_t output = 0) {
    if (output > 0 && !needs(output)) return add(std::move(op), std::move(inputs));
    const std::string& name = source_.outputs.at(output);
    return graph_.add_node(source_.name, std::move(op), std::move(inputs),
                           name.empty() ? fresh_name() : name, source_.absorbed);
  }

 private:
  std::string fresh_name() const {
    std::string name = formatted("{}#{}", node().output(0), graph_.value_limit());
    while (source_.is_taken(name) || graph_.find_value(name)) name += '#';
    return name;
  }

  graph::Graph& graph_;
  Source source_;
  AttributeReader attributes_;
};

/// Adds the nodes for one type of ONNX node.
using Translator = void (*)(Translation&);

/// For a standard operator that is not just one of graph::Op, else null.
Translator find_composition(const proto::NodeProto& node);

/// Parts of find_composition().
Translator find_pool(const proto::NodeProto& node);
Translator find_product(const proto::NodeProto& node);

/// For a node whose form in this opset is not today's, else null.
Translator find_old_operator(const proto::NodeProto& node, std::int64_t opset);

/// For a float operator that ONNX Runtime's optimizer writes, else null.
Translator find_fused_operator(const proto::NodeProto& node);

/// For an operator that becomes a graph::Composite, else null.
Translator find_composite(const proto::NodeProto& node);

/// For a Q or DQ in blocks, or with NarrowCodes, else null.
Translator find_unusual_qdq(const Translation::Source& source);

/// The last step of a Gemm of matrices, with `a` and `c` in place of the node's own.
std::pair<graph::Op, std::vector<graph::ValueId>> gemm_steps(Translation& node,
                                                             const graph::Gemm& op,
                                                             graph::ValueId a,
                                                             std::optional<graph::ValueId> c);

/// In any rank. A vector stays as it is.
graph::ValueId swap_last_axes(Translation& node, graph::ValueId x);

/// For an operator on codes, else null. It becomes the float operator between Q/DQ nodes.
Translator find_quantized_operator(const proto::NodeProto& node);

/// As of `opset`: before 13, it flattens the axes from its own on. Gives the last step.
std::pair<graph::Op, std::vector<graph::ValueId>> softmax_steps(Translation& node,
                                                                graph::Softmax::Kind kind,
                                                                graph::ValueId x,
                                                                std::int64_t opset);

/// The second and third output of a layer normalization, where they are needed.
void define_statistics(Translation& node, const graph::Normalize& op, graph::ValueId input);

/// The type that a QuantizeLinear divides in. From opset 23 on, the default is its scale's.
DType precision_of(Translation& node);

}  // namespace qfuse::onnx
