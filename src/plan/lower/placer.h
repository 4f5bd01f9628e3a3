#pragma once

#include <map>
#include <optional>
#include <set>
#include <unordered_set>
#include <utility>
#include <vector>

#include "graph/remarks.h"
#include "plan/lower/checkable_names.h"
#include "plan/lower/drafts.h"
#include "plan/lower/layout.h"
#include "plan/lower/working_types.h"
#include "plan/options.h"

namespace qfuse::plan {

/// Decides where each value lies in memory.
///
/// A value stays in the registers of the layer that computes it, its home, until another layer asks
/// for it. Only then does the home gain an output, in the layout that the reader needs.
///
/// A Concat or an upsampling hands such a request on to the homes of its inputs, and a Slice is a
/// view. Their own home is a standby, which runs only where that fails or elementwise nodes join.
class Placer {
 public:
  /// Views are named after values of `imported` where possible. With `keeps_rows_first`, no layer
  /// stores its rows in an order that more samples would break.
  Placer(const graph::Graph& graph, const graph::Graph& imported, Drafts& drafts,
         const Options& options, graph::Remarks& remarks, bool keeps_rows_first);

  DType arena_type(graph::ValueId value) const { return working_types_(value); }

  /// A Transpose costs no layer if its input's home can store in the new order, or if its readers
  /// can take its input where that lies. Otherwise it starts a layer that copies.
  void transpose(graph::NodeId node);

  /// After a Cast is lowered: if it only widens a model input that is seen through a Transpose, and
  /// layers work in the narrower type anyway, its readers take that input as it is.
  void see_through_cast(graph::NodeId node);

  void concat(graph::NodeId node);

  /// False, with nothing done, if no view can show it.
  bool slice(graph::NodeId node);

  /// A node that repeats each element `factors` times along each axis, as `operation` does.
  void upsample(graph::NodeId node, Resampling operation, Shape factors, FindInput find_input);

  /// In any layout. Adds no layer.
  View read(graph::ValueId value, const Axes& frame);

  /// Channels last, with a pitch of a multiple of 16 bytes. May add a layer.
  View read_pitched(graph::ValueId value, const Axes& frame);

  /// Broadcast to `shape`, of which `frame` is a frame. Adds layers only if broadcast_strides()
  /// finds none.
  View read_broadcast(graph::ValueId value, const Shape& shape, const Axes& frame);

  /// Lowers all the outputs of a user's operator, at the first of them. They have no home, and lie
  /// in dense buffers as the model's inputs do.
  void custom(graph::NodeId node);

  /// For a value whose home works along the width, and would scatter its stores channels last.
  void prefer_dense(graph::ValueId value) { slot(value).prefers_dense = true; }

  /// It reads its queries, keys and values where they were written, without splitting the heads.
  void attention(graph::NodeId node);
  /// Likewise.
  void weighted_samples(graph::NodeId node);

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
    std::optional<View> dense;
    std::optional<View> pitched;  ///< Under the home's frame, and perhaps a part of a Concat.
    bool pitched_is_written = false;
    std::vector<View> copies;                             ///< Pitched under other frames.
    std::optional<View> in_place;                         ///< A Transpose's input, seen through it.
    std::set<std::pair<BufferId, std::int64_t>> written;  ///< Where, by its first element.

    std::optional<graph::NodeId> arranged_by;  ///< Its Concat, Slice or upsampling.
    Shape factors;                             ///< Of an upsampling.
    bool prefers_dense = false;  ///< It, or a part of it, is ill stored channels last.
  };

  /// A pitched view under a frame with the same samples.
  static View reframed(const View& view, const Axes& frame);

  graph::ValueId root(graph::ValueId value) const { return drafts_.root(value); }
  Draft* home(graph::ValueId value) const { return drafts_.home(value); }
  Slot& slot(graph::ValueId value) { return slots_[graph::index_of(root(value))]; }
  const Slot& slot(graph::ValueId value) const { return slots_[graph::index_of(root(value))]; }

  BufferId add_buffer(Buffer::Role role, std::int64_t bytes);
  Port add_port(graph::ValueId value, Buffer::Role role);
  View new_pitched(graph::ValueId value, const Axes& frame);

  View pitched_place(graph::ValueId value, const Axes& frame);

  /// Nothing unless `value` is a Transpose's input as it lies, and is good to read so under
  /// `frame`.
  std::optional<View> read_in_place(graph::ValueId value, const Axes& frame) const;
  /// A view that can be reshaped to the shape of `value`.
  View read_in_shape(graph::ValueId value);
  View read_from_home(graph::ValueId value, const Axes& frame);
  View read_dense(graph::ValueId value, const Axes& frame);
  /// With the earlier value that the view lies in. Rows have their elements adjacent.
  std::pair<graph::ValueId, View> read_heads(graph::ValueId value, bool needs_rows);
  void open_on_heads(graph::NodeId node, Operation operation,
                     const std::vector<std::pair<graph::ValueId, View>>& inputs);
  View expand(graph::ValueId value, const Shape& shape, const Axes& frame);
  /// Has `value` stored at `to`, without a new layer. False, with nothing done, if that fails.
  bool write(graph::ValueId value, const Layout& to, Route route = {});
  void store(graph::ValueId value, View destination, const Route& route = {});
  void write_output(graph::ValueId value);

  /// The Transpose that `value` comes from, if transpose() left it to a store.
  std::optional<graph::NodeId> pending_transpose(graph::ValueId value) const;
  /// Whether `value` is a Transpose that has a layer, but whose input's home would store it at `to`
  /// in the way that it stores anyway: channels last.
  bool can_store_past_transpose(graph::ValueId value, const Layout& to) const;
  /// Where to store `value` channels last. If it is a Transpose that thereby stays in the order of
  /// its input, the two share their memory.
  View place_for_copy(graph::ValueId value, const Axes& frame);
  /// If a Transpose and a reshape make the heads of an attention an image's channels: has the
  /// attention store that image channels last, and returns it.
  std::optional<View> store_heads_as_image(graph::NodeId node);
  Stage transposing_layer(graph::NodeId node, Axes& frame);
  View move_axes(graph::NodeId node);
  View move_axis(graph::NodeId node, const View& source, const Shape& shape, std::size_t from,
                 std::size_t to);

  template <class Kind>
  bool arranged_by(graph::ValueId value) const {
    return slot(value).arranged_by && graph_.producer<Kind>(root(value));
  }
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

  /// Those that it finds ready in memory.
  std::unordered_set<graph::ValueId> values_read(const Draft& draft) const;

  const graph::Graph& graph_;
  Drafts& drafts_;
  Options options_;
  WorkingTypes working_types_;
  graph::Remarks& remarks_;
  bool keeps_rows_first_;

  Plan plan_;
  CheckableNames names_;
  std::vector<Slot> slots_;
  /// Standbys that copy a part into its Concat, by the part and the height of their frame.
  std::map<std::pair<graph::ValueId, std::int64_t>, Draft*> copiers_;
};

}  // namespace qfuse::plan
