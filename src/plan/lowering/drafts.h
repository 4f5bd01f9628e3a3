#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/remarks.h"
#include "plan/lowering/epilogue_builder.h"
#include "plan/options.h"
#include "plan/plan.h"

namespace qfuse::plan {

/// A layer that may still take on nodes and outputs.
struct Draft {
  Layer layer;
  Axes frame;  ///< Of its operands and outputs.
  EpilogueBuilder epilogue;
  std::size_t position = 0;
  std::size_t fused_nodes = 0;

  std::vector<Register> results;
  /// The nodes between these two sets of values are the ones that it covers.
  std::vector<graph::ValueId> reads;
  std::vector<graph::ValueId> writes;
};

/// The layers of a plan in the making, and where each value is.
///
/// A value stays in the registers of the layer that computes it, its home, until another layer asks
/// for it. Only then does the home gain an output, in the layout that the reader needs. A reshape
/// is just another name for its input.
class Drafts {
 public:
  /// `order` is the graph's schedule(). Views are named after values of `imported` where possible.
  Drafts(const graph::Graph& graph, const graph::Graph& imported, std::vector<graph::NodeId> order,
         const Options& options);

  const std::vector<graph::NodeId>& order() const { return order_; }

  /// Appends a layer that has a name, an operation and an input, which shows `input`.
  Draft& open(Layer layer, graph::ValueId input, const Axes& frame);

  /// Adds an operand to `draft`, and loads it.
  Formula load(Draft& draft, graph::ValueId value, View view);

  void define(graph::ValueId value, Draft& home, const Formula& formula);

  /// A Transpose costs no layer if its input's home can store in the new order, or if it reads a
  /// model input and its readers take strides. Otherwise it starts a layer that copies.
  void transpose(graph::NodeId node, graph::Remarks& remarks);

  /// Null for inputs of the model, constants, and Transposes that are left to a store.
  Draft* home(graph::ValueId value) const { return slot(value).home; }
  const Formula& formula(graph::ValueId value) const { return slot(value).formula; }

  /// In any layout. Adds no layer.
  View read(graph::ValueId value, const Axes& frame);

  /// Channels last, with a pitch of a multiple of 16 bytes. May add a layer.
  View read_pitched(graph::ValueId value, const Axes& frame);

  /// Broadcast to `shape`, of which `frame` is a frame. Adds layers only if broadcast_strides()
  /// finds none.
  View read_broadcast(graph::ValueId value, const Shape& shape, const Axes& frame);

  /// Channels first, in the arena.
  View new_dense(DType type, const Axes& frame);

  /// Has the model's outputs written, and drops the layers whose values nothing asked for.
  Plan finish();

 private:
  /// Shared by a value and its reshapes.
  struct Slot {
    Draft* home = nullptr;
    Formula formula;
    std::size_t consumers = 0;
    std::optional<View> dense;
    std::optional<View> pitched;   ///< Written by the home.
    std::vector<View> copies;      ///< Pitched, and written by layers of their own.
    std::optional<View> in_place;  ///< A model input, seen through a Transpose.
  };

  graph::ValueId root(graph::ValueId value) const { return roots_[graph::index_of(value)]; }
  Slot& slot(graph::ValueId value) { return slots_[graph::index_of(root(value))]; }
  const Slot& slot(graph::ValueId value) const { return slots_[graph::index_of(root(value))]; }

  bool is_checkable(const std::string& name) const;
  std::string checkable_name(graph::ValueId value) const;
  DType arena_type(graph::ValueId value) const;
  BufferId add_buffer(Buffer::Role role, std::int64_t bytes);
  Port add_port(graph::ValueId value, Buffer::Role role);
  View new_pitched(graph::ValueId value, const Axes& frame);

  View read_from_home(graph::ValueId value, const Axes& frame);
  View read_dense(graph::ValueId value, const Axes& frame);
  View expand(graph::ValueId value, const Shape& shape, const Axes& frame);
  void store(graph::ValueId value, View destination);
  Draft& copy(std::string name, graph::ValueId value, View source, View destination);
  void store_dense(graph::ValueId value, BufferId buffer, DType type);
  void write_output(graph::ValueId value);

  /// The Transpose that `value` comes from, if transpose() left it to a store.
  std::optional<graph::NodeId> pending_transpose(graph::ValueId value) const;
  /// How the home of a Transpose's input writes its dense result, if strides can say that.
  std::optional<View> transposing_store(graph::NodeId node, BufferId buffer, DType type) const;
  View read_transposed(graph::NodeId node);
  View move_axis(graph::NodeId node, const View& source, const Shape& shape, std::size_t from,
                 std::size_t to);
  void derive_origin(graph::NodeId transpose, graph::ValueId result);

  std::vector<std::string> covered_nodes(const Draft& draft) const;

  const graph::Graph& graph_;
  const graph::Graph& imported_;
  std::vector<graph::NodeId> order_;
  bool fp16_;

  std::vector<graph::ValueId> roots_;  ///< By value: what it is a reshape of, or itself.
  std::vector<std::size_t> ranks_;     ///< By node: its place in order_.
  std::vector<Slot> slots_;
  std::deque<Draft> drafts_;
  Plan plan_;
};

}  // namespace qfuse::plan
