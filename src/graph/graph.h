#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "graph/ops.h"
#include "graph/origin.h"
#include "qfuse/tensor.h"

namespace qfuse::graph {

// Ids stay valid through rewrites and copies of a graph, and are never reused.
enum class ValueId : std::uint32_t {};
enum class NodeId : std::uint32_t {};

constexpr std::size_t index_of(ValueId id) { return static_cast<std::size_t>(id); }
constexpr std::size_t index_of(NodeId id) { return static_cast<std::size_t>(id); }

/// A model input, a constant, or the result of a node.
struct Value {
  /// Unique. A name of the imported graph always stands for exactly the value that it had there.
  std::string name;
  DType type = DType::f32;
  Shape shape;  ///< Known for constants, and for all values once the graph has shapes.
  std::optional<Tensor> constant;
  std::optional<Origin> origin;  ///< Of a value that a rewrite made by reordering.
  bool is_sequence = false;      ///< Of tensors of that type. Only a Composite reads its elements.
};

struct Node {
  std::string name;  ///< Of the ONNX node. A rewrite that moves a node keeps its name.
  Op op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// The other ONNX nodes whose work it does: merged duplicates, and nodes folded into its inputs.
  std::vector<std::string> absorbed;
};

/// Input number `input` of `node`.
struct Use {
  NodeId node;
  std::size_t input;
};

/// An extent as the model declares it: fixed, symbolic or, with neither, unknown.
struct Dimension {
  std::optional<std::int64_t> extent;
  std::string symbol;

  bool operator==(const Dimension&) const = default;
};

/// Absent when not even the rank is declared.
using DeclaredShape = std::optional<std::vector<Dimension>>;

/// "Nx3x224x?", "scalar" or "any shape".
std::string describe(const DeclaredShape& shape);

/// An input or output of the model. Rewrites keep its name.
struct Port {
  ValueId value;
  DeclaredShape declared;
};

/// What a model file says about itself. It has no effect on results.
struct Metadata {
  std::vector<std::pair<std::string, std::string>> properties;
  std::string graph_name;
  std::string description;
  std::string graph_description;
  std::string domain;
  std::int64_t version = 0;
  bool has_narrowed_doubles = false;  ///< The file computes in float64, and the graph in float32.
};

class Patch;

/// Typed values and the nodes between them. Copies are cheap: they share the constants' elements.
/// Queries about one value or node take constant time. Rewrites invalidate references, not ids.
class Graph {
 public:
  ValueId add_input(std::string name, DType type, DeclaredShape declared);
  /// An input of a Composite's body, which may be known at build time.
  ValueId add_argument(Value value, bool run_time, DeclaredShape declared = {});
  ValueId add_constant(std::string name, Tensor tensor);
  /// Returns its result. Throws Error if the operator does not take such inputs.
  ValueId add_node(std::string name, Op op, std::vector<ValueId> inputs, std::string result_name,
                   std::vector<std::string> absorbed = {});
  void add_output(ValueId value, DeclaredShape declared = {});

  /// The only way to rewrite a graph.
  void apply(Patch patch);

  /// Infers every shape from those of the inputs, given in order. See bind_shapes().
  void set_input_shapes(const std::vector<Shape>& shapes);
  /// In its place, for a graph with Composites. A shape that depends on data is given by its
  /// bounds.
  struct Inferred {
    Shape shape;
    std::optional<Tensor> elements;  ///< See known().
  };
  void set_shapes(std::vector<Inferred> by_value);
  bool has_shapes() const { return has_shapes_; }

  Metadata& metadata() { return metadata_; }
  const Metadata& metadata() const { return metadata_; }

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

  /// Every node, after the nodes that it reads from. Takes linear time.
  std::vector<NodeId> nodes() const;

  /// The nodes of these operators, in the order of nodes().
  template <class... Kinds>
  std::vector<NodeId> find_all() const {
    std::vector<NodeId> found = nodes();
    std::erase_if(found, [&](NodeId id) { return !is<Kinds...>(node(id).op); });
    return found;
  }

  /// Upper bounds of index_of(), for tables indexed by id.
  std::size_t value_limit() const { return values_.size(); }
  std::size_t node_limit() const { return nodes_.size(); }

  bool contains(NodeId id) const { return !nodes_[index_of(id)].removed; }
  const Node& node(NodeId id) const { return nodes_[index_of(id)].node; }
  template <class Kind>
  const Kind& op(NodeId id) const {
    return std::get<Kind>(node(id).op);
  }
  ValueId input(NodeId id, std::size_t number) const { return node(id).inputs.at(number); }
  std::optional<ValueId> optional_input(NodeId id, std::size_t number) const;
  ValueId output(NodeId id) const { return node(id).outputs.front(); }

  /// "Conv 'stem'", for messages.
  std::string describe(NodeId id) const;

  const Value& value(ValueId id) const { return values_[index_of(id)].value; }
  const std::string& name(ValueId id) const { return value(id).name; }
  DType type(ValueId id) const { return value(id).type; }
  const Shape& shape(ValueId id) const { return value(id).shape; }
  /// Null if the value is not a constant.
  const Tensor* constant(ValueId id) const;
  /// A constant or, once the graph has shapes, a result of shape arithmetic. Otherwise null.
  const Tensor* known(ValueId id) const;
  std::optional<ValueId> find_value(const std::string& name) const;

  /// Whether it depends on the elements of a model input, and not only on constants and shapes.
  bool is_run_time(ValueId id) const { return values_[index_of(id)].run_time; }
  /// Whether it comes after a node that lets the data decide a size.
  bool depends_on_sizes(ValueId id) const { return values_[index_of(id)].depends_on_sizes; }
  bool is_output(ValueId id) const { return values_[index_of(id)].is_output; }

  /// By nodes; being an output of the model is not a use.
  const std::vector<Use>& uses(ValueId id) const { return values_[index_of(id)].uses; }
  std::size_t use_count(ValueId id) const { return uses(id).size(); }

  std::optional<NodeId> producer(ValueId id) const { return values_[index_of(id)].producer; }
  template <class Kind>
  std::optional<NodeId> producer(ValueId id) const {
    const std::optional<NodeId> found = producer(id);
    return found && is<Kind>(node(*found).op) ? found : std::nullopt;
  }

 private:
  struct ValueSlot {
    Value value;
    std::optional<NodeId> producer;
    std::vector<Use> uses;
    std::optional<Tensor> arithmetic;  ///< See known().
    bool run_time = false;
    bool depends_on_sizes = false;
    bool is_output = false;
    bool removed = false;
  };
  struct NodeSlot {
    Node node;
    std::vector<std::size_t> use_positions;    ///< Of each input, in its value's uses.
    std::unordered_set<std::string> absorbed;  ///< Keeps node.absorbed free of repeats.
    bool removed = false;
  };

  ValueId add_value(Value value);
  std::string fresh_name(const std::string& hint) const;
  void infer_result(NodeId id);
  void absorb(NodeId heir, std::string name);
  void link(Use use);
  void unlink(Use use);
  void release_if_unused(ValueId id);
  void redirect(ValueId from, ValueId to);
  void redefine(ValueId id, ValueId definition);

  std::vector<ValueSlot> values_;
  std::vector<NodeSlot> nodes_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::unordered_map<std::string, ValueId> names_;  ///< Removed values keep theirs reserved.
  Metadata metadata_;
  bool has_shapes_ = false;
};

}  // namespace qfuse::graph
