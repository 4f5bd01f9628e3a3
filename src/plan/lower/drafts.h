#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "graph/remarks.h"
#include "plan/ir/plan.h"
#include "plan/lower/epilogue_builder.h"
#include "plan/lower/layout.h"
#include "plan/lower/working_types.h"
#include "plan/options.h"

namespace qfuse::plan {

/// Gives a layer its input.
using FindInput = std::function<void(Stage&)>;

/// A layer that may still take on nodes and outputs.
struct Draft {
  Stage stage;
  Axes frame;  ///< Of its operands and outputs.
  EpilogueBuilder epilogue;
  std::size_t position = 0;
  std::size_t fused_nodes = 0;
  /// Whether it is the transpose of its Convolution, and so will become phases_of() its layer.
  bool is_transposed = false;

  std::vector<Register> results;
  /// The nodes between these two sets of values are the ones that it covers.
  std::vector<graph::ValueId> reads;
  std::vector<graph::ValueId> writes;
  /// It also covers these, whose work is done by where it stores.
  std::vector<graph::NodeId> placing;

  /// A standby asks for its input only when it gains its first output.
  FindInput find_input;
  std::optional<graph::NodeId> stands_for;
};

/// The layers of a plan in the making, and where each value is.
///
/// A value stays in the registers of the layer that computes it, its home, until another layer asks
/// for it. Only then does the home gain an output, in the layout that the reader needs. A reshape
/// is just another name for its input.
///
/// A Concat or an upsampling hands such a request on to the homes of its inputs, and a Slice is a
/// view. Their own home is a standby, which runs only where that fails or elementwise nodes join.
class Drafts {
 public:
  /// `order` is the graph's schedule(). Views are named after values of `imported` where possible.
  Drafts(const graph::Graph& graph, const graph::Graph& imported, std::vector<graph::NodeId> order,
         const Options& options, graph::Remarks& remarks);

  const std::vector<graph::NodeId>& order() const { return order_; }

  DType arena_type(graph::ValueId value) const { return working_types_(value); }

  /// Appends a layer that has a name, an operation and an input, which shows `input`.
  Draft& open(Stage stage, graph::ValueId input, const Axes& frame);

  /// Adds an operand to `draft`, and loads it.
  Formula load(Draft& draft, graph::ValueId value, View view);

  void define(graph::ValueId value, Draft& home, const Formula& formula);

  /// A Transpose costs no layer if its input's home can store in the new order, or if it reads a
  /// model input and its readers take strides. Otherwise it starts a layer that copies.
  void transpose(graph::NodeId node);

  /// After a Cast is lowered: if it only widens a model input that is seen through a Transpose, and
  /// layers work in the narrower type anyway, its readers take that input as it is.
  void see_through_cast(graph::NodeId node);

  void concat(graph::NodeId node);

  /// False, with nothing done, if no view can show it.
  bool slice(graph::NodeId node);

  /// A node that repeats each element `factors` times along each axis, as `operation` does.
  void upsample(graph::NodeId node, Resampling operation, Shape factors, FindInput find_input);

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
  /// What the GPU's vector loads and tensor maps need, in bytes.
  static constexpr std::int64_t kPitchAlignment = 16;

  /// The nodes that a request to store has passed on its way to a home.
  using Route = std::vector<graph::NodeId>;

  /// Shared by a value and its reshapes.
  struct Slot {
    Draft* home = nullptr;
    Formula formula;
    std::size_t consumers = 0;
    std::optional<View> dense;
    std::optional<View> pitched;  ///< Under the home's frame, and perhaps a part of a Concat.
    bool pitched_is_written = false;
    std::vector<View> copies;      ///< Pitched under other frames.
    std::optional<View> in_place;  ///< A model input, seen through a Transpose.
    std::set<std::pair<BufferId, std::int64_t>> written;  ///< Where, by its first element.

    std::optional<graph::NodeId> arranged_by;  ///< Its Concat, Slice or upsampling.
    Shape factors;                             ///< Of an upsampling.
    bool prefers_dense = false;                ///< Its parts could not all store channels last.
  };

  /// A pitched view under a frame with the same samples.
  static View reframed(const View& view, const Axes& frame);

  graph::ValueId root(graph::ValueId value) const { return roots_[graph::index_of(value)]; }
  Slot& slot(graph::ValueId value) { return slots_[graph::index_of(root(value))]; }
  const Slot& slot(graph::ValueId value) const { return slots_[graph::index_of(root(value))]; }

  bool is_checkable(const std::string& name) const;
  std::string checkable_name(graph::ValueId value) const;
  BufferId add_buffer(Buffer::Role role, std::int64_t bytes);
  Port add_port(graph::ValueId value, Buffer::Role role);
  View new_pitched(graph::ValueId value, const Axes& frame);

  View pitched_place(graph::ValueId value, const Axes& frame);

  /// A view that can be reshaped to the shape of `value`.
  View read_in_shape(graph::ValueId value);
  View read_from_home(graph::ValueId value, const Axes& frame);
  View read_dense(graph::ValueId value, const Axes& frame);
  View expand(graph::ValueId value, const Shape& shape, const Axes& frame);
  /// Has `value` stored at `to`, without a new layer. False, with nothing done, if that fails.
  bool write(graph::ValueId value, const Layout& to, Route route = {});
  void store(graph::ValueId value, View destination, const Route& route = {});
  /// False if it has that output already.
  static bool add_output(Draft& draft, View destination, Register result);
  Draft& copy(std::string name, graph::ValueId value, View source, View destination);
  void write_output(graph::ValueId value);
  /// Those that only a layer asked for which nothing needs, such as a lone Dequantize.
  void drop_unread_outputs();

  /// The Transpose that `value` comes from, if transpose() left it to a store.
  std::optional<graph::NodeId> pending_transpose(graph::ValueId value) const;
  Stage transposing_layer(graph::NodeId node, Axes& frame);
  View move_axes(graph::NodeId node);
  View move_axis(graph::NodeId node, const View& source, const Shape& shape, std::size_t from,
                 std::size_t to);
  void derive_origin(graph::NodeId transpose, graph::ValueId result);

  template <class Kind>
  bool arranged_by(graph::ValueId value) const {
    return slot(value).arranged_by && graph_.producer<Kind>(root(value));
  }
  Draft& open_standby(graph::NodeId node, Operation operation, graph::ValueId input,
                      const Axes& frame, FindInput find_input);
  Draft& open_copier(graph::NodeId node, graph::ValueId value, const Axes& frame);
  void arrange(graph::NodeId node, Draft& standby);
  /// Nothing unless `value` is a Slice that strides can show under `frame`.
  std::optional<View> read_slice(graph::ValueId value, const Axes& frame);
  /// Its part of a Concat that will hold it anyway, if convolutions can read it there.
  std::optional<View> place_in_concat(graph::ValueId value, const Axes& frame);
  bool has_room(graph::ValueId value, std::int64_t stores) const;
  bool write_parts(graph::NodeId concat, const Layout& to, const Route& route);
  void copy_part(graph::NodeId concat, graph::ValueId part, const Layout& to, const Route& route);
  bool write_repeats(graph::NodeId upsampling, const Layout& to, const Route& route);
  void remark_on_standby(const Draft& draft) const;

  void record_derivation(graph::NodeId node);
  std::vector<std::string> covered_nodes(const Draft& draft) const;

  const graph::Graph& graph_;
  const graph::Graph& imported_;
  std::vector<graph::NodeId> order_;
  Options options_;
  WorkingTypes working_types_;
  graph::Remarks& remarks_;

  std::vector<graph::ValueId> roots_;  ///< By value: what it is a reshape of, or itself.
  std::vector<std::size_t> ranks_;     ///< By node: its place in order_.
  std::vector<Slot> slots_;
  std::deque<Draft> drafts_;
  /// Standbys that copy a part into its Concat, by the part and the height of their frame.
  std::map<std::pair<graph::ValueId, std::int64_t>, Draft*> copiers_;
  Plan plan_;
};

}  // namespace qfuse::plan
