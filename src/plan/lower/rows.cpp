#include "plan/lower/rows.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/error.h"
#include "graph/infer.h"
#include "plan/lower/frame.h"
#include "plan/lower/parameters.h"

namespace qfuse::plan {
namespace {

using RowKind = Reduction::Kind;

/// For each axis of a shape, whether rows run along it.
using Marks = std::vector<bool>;

/// A GPU gives a row one block at most, so longer ones are cut into parts where that is possible.
constexpr std::int64_t kLongestRow = 4096;
/// A block works on up to eight channels at once, so this is no more work for it.
constexpr std::int64_t kLongestRowOfAllChannels = 8 * kLongestRow;
/// A block that normalizes a few channels uses little of each cache line, and reads it three times.
constexpr std::int64_t kLongestNormalizedChannel = 1024;
constexpr std::int64_t kLongestExactCount = std::int64_t{1} << 24;

struct RowFrame {
  Axes frame;
  AxisSet axes{};

  Axes reduced() const {
    Axes result = frame;
    for (Axis axis = 0; axis < kAxisCount; ++axis)
      if (axes[axis]) along(result, axis) = 1;
    return result;
  }
};

constexpr AxisSet only(Axis axis) {
  AxisSet axes{};
  axes[axis] = true;
  return axes;
}

Shape without_marked(Shape shape, const Marks& marks) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    if (marks[axis]) shape[axis] = 1;
  return shape;
}

/// Nothing if rows run along the frame's batch, or along only a part of one of its axes.
std::optional<RowFrame> rows_under(const Shape& shape, const Marks& marks, const Axes& frame) {
  const std::optional<Axes> strides = broadcast_strides(without_marked(shape, marks), shape, frame);
  if (!strides) return std::nullopt;
  RowFrame rows{frame};
  for (Axis axis = 0; axis < kAxisCount; ++axis)
    rows.axes[axis] = along(frame, axis) > 1 && along(*strides, axis) == 0;
  return rows.axes[0] ? std::nullopt : std::optional(rows);
}

/// Merges neighbouring axes that are marked alike, behind an unmarked batch.
Axes merged_frame(const Shape& shape, const Marks& marks) {
  Shape merged{1};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (marks[axis] != (merged.size() % 2 == 0)) merged.push_back(1);
    merged.back() *= shape[axis];
  }
  return frame_of(merged);
}

/// The same channels, with the pixels as equal parts along the height.
Axes in_parts(Axes frame, std::int64_t shortest = 256, std::int64_t most = 2048) {
  const std::int64_t pixels = volume(frame.spatial);
  std::int64_t parts = std::clamp<std::int64_t>(pixels / shortest, 1, most);
  while (pixels % parts != 0) --parts;
  frame.spatial = {1, parts, pixels / parts};
  return frame;
}

/// A GPU's block writes one part of the moments, and another reads all of a sample's. So there are
/// about as many parts as blocks, and fewer for more channels.
Axes in_parts_for_moments(const Axes& frame) {
  constexpr std::int64_t kShortestPart = 128;
  constexpr std::int64_t kPartsOfAllChannels = 8192;
  return in_parts(frame, kShortestPart,
                  std::clamp<std::int64_t>(kPartsOfAllChannels / frame.channels, 128, 512));
}

RowKind kind_for(graph::Reduce::Kind kind) {
  using Kind = graph::Reduce::Kind;
  switch (kind) {
    case Kind::max: return RowKind::maximum;
    case Kind::min: return RowKind::minimum;
    case Kind::product: return RowKind::product;
    case Kind::l1: return RowKind::sum_of_magnitudes;
    case Kind::l2:
    case Kind::sum_square: return RowKind::sum_of_squares;
    case Kind::log_sum_exp: return RowKind::log_sum_exp;
    default: return RowKind::sum;
  }
}

/// Lowers one node.
class RowLowering {
 public:
  RowLowering(const graph::Graph& graph, graph::NodeId id, Drafts& drafts, Placer& placer)
      : graph_(graph),
        id_(id),
        drafts_(drafts),
        placer_(placer),
        stored_(stored_form(graph, graph.input(id, 0))),
        shape_(graph.shape(stored_.value)) {}

  void operator()(const auto&) { bug("the operator has no rows"); }

  void operator()(const graph::Softmax& op) {
    Marks marks(shape_.size());
    marks[graph::resolve_axis(op.axis, shape_.size())] = true;
    const RowFrame rows = *find_rows(marks);
    const bool is_log = op.kind == graph::Softmax::Kind::log;
    Draft& draft = open(reduction(is_log ? RowKind::log_softmax : RowKind::softmax, rows.axes),
                        read(rows.frame), rows.frame);
    define(draft, draft.epilogue.source());
  }

  void operator()(const graph::ArgExtreme& op) {
    const auto [frame, axis] = indexed_frame(op.axis);
    const RowKind kind = op.kind == graph::ArgExtreme::Kind::max
                             ? (op.last_of_equals ? RowKind::last_maximum : RowKind::first_maximum)
                             : (op.last_of_equals ? RowKind::last_minimum : RowKind::first_minimum);
    Draft& draft =
        open(reduction(kind, only(axis)), read(frame), RowFrame{frame, only(axis)}.reduced());
    define(draft, draft.epilogue.source());
  }

  void operator()(const graph::TopK& op) {
    const auto [frame, axis] = indexed_frame(op.axis);
    Axes ranks = frame;
    along(ranks, axis) = result_shape()[graph::resolve_axis(op.axis, shape_.size())];
    Draft& draft =
        open(Ranking{axis, op.largest, op.gives_indices, decoding()}, read(frame), ranks);
    define(draft, draft.epilogue.source());
  }

  void operator()(const graph::Reduce& op) {
    const std::int64_t length = element_count(shape_) / element_count(result_shape());
    Marks marks = graph::reduced_axes(op, graph::operands_of(graph_, graph_.node(id_).inputs));
    RowKind kind = kind_for(op.kind);
    // Truncated parts of this would not add up.
    const bool has_stages = !is_long() || kind != RowKind::log_sum_exp;
    const auto reduce_partly = [&](const RowFrame& rows, Shape rest) {
      partial_ = open_stage(reduction(kind, rows.axes), read(rows.frame), rows.reduced(), 1)
                     .stage.outputs.front();
      shape_ = std::move(rest);
      if (kind == RowKind::sum_of_magnitudes || kind == RowKind::sum_of_squares)
        kind = RowKind::sum;
    };

    const bool has_all_channels = !is_long() && marks.size() > 1 && marks[1];
    if (const Axes parts = in_parts(frame_of(shape_));
        has_stages && length > (has_all_channels ? kLongestRowOfAllChannels : kLongestRow) &&
        parts.spatial[2] > 1 && std::all_of(marks.begin() + 2, marks.end(), std::identity{})) {
      reduce_partly({parts, only(kWidthAxis)}, {parts.batch, parts.channels, parts.spatial[1]});
      marks.resize(3);
    }
    // A frame has room for only two separate runs of marked axes.
    for (std::size_t axis = shape_.size() - 1; !find_rows(marks); --axis) {
      if (!has_stages)
        fail(
            "{} reduces integers along more than two separate runs of axes\n  help: cast them to "
            "floats first",
            graph_.describe(id_));
      Marks one(marks.size());
      one[axis] = true;
      if (marks[axis]) reduce_partly(*find_rows(one), without_marked(shape_, one));
    }

    const RowFrame rows = *find_rows(marks);
    Reduction last = reduction(kind, rows.axes);
    if (is_long()) finish_integers(op.kind, length, last);
    Draft& draft = open(last, read(rows.frame), rows.reduced());
    define(draft, is_long() ? draft.epilogue.source()
                            : finish_reduce(op.kind, static_cast<double>(length), draft.epilogue));
  }

  void operator()(const graph::Normalize& op) {
    const bool is_layer = op.kind == graph::Normalize::Kind::layer;
    const std::int64_t run = graph::normalized_run(op, shape_);
    if (op.kind == graph::Normalize::Kind::instance && run > kLongestRow) see_channels_of_groups();
    const std::optional<RowFrame> rows = normalized_rows(op, run);
    const Axes frame = rows ? rows->frame : frame_of(shape_);
    const Factor gamma = read_factor(1, is_layer, frame);
    const Factor beta = read_factor(2, is_layer, frame);

    Draft* draft = nullptr;
    Formula x;
    if (rows) {
      draft = &open(reduction(RowKind::standardize, rows->axes, op.epsilon), read(frame), frame);
      x = draft->epilogue.source();
    } else {
      const std::vector<View> statistics = gather_statistics(run, op.epsilon);
      draft = &open(Pointwise{}, read(frame), frame);
      x = standardized(*draft, statistics);
    }

    EpilogueBuilder& epilogue = draft->epilogue;
    const auto load = [&](const View& view) { return drafts_.load(*draft, stored_.value, view); };
    x = gamma.view ? epilogue.multiply(x, load(*gamma.view))
                   : epilogue.affine(x, gamma.numbers, {0});
    x = beta.view ? epilogue.add(x, load(*beta.view)) : epilogue.affine(x, {1}, beta.numbers);
    define(*draft, x);
  }

 private:
  /// Gamma or beta: a view, unless it has one number for each channel.
  struct Factor {
    Channelwise numbers{0};
    std::optional<View> view;
  };

  const Shape& result_shape() const { return graph_.shape(graph_.output(id_)); }

  bool is_long() const { return is_long_integer(graph_.type(stored_.value)); }

  Decoding decoding() const { return partial_ ? Decoding{} : decoding_of(stored_); }

  Reduction reduction(RowKind kind, const AxisSet& axes, float epsilon = 0) const {
    return {kind, axes, decoding(), epsilon};
  }

  View read(const Axes& frame) {
    if (!partial_) return placer_.read(stored_.value, frame);
    return View::channels_first(partial_->buffer, partial_->type, frame);
  }

  Draft& open(Operation operation, View input, const Axes& frame) {
    return drafts_.open({.name = graph_.node(id_).name,
                         .operation = std::move(operation),
                         .input = std::move(input)},
                        stored_.value, frame);
  }

  /// A layer whose outputs are no values of the graph.
  Draft& open_stage(const Reduction& operation, View input, const Axes& frame, int outputs) {
    Draft& draft = open(operation, std::move(input), frame);
    draft.stage.name += formatted(", stage {}", ++stages_);
    for (int i = 0; i < outputs; ++i)
      draft.stage.outputs.push_back(placer_.new_dense(is_long() ? DType::i64 : DType::f32, frame));
    draft.results.assign(outputs, 0);
    draft.writes = {graph_.output(id_)};
    return draft;
  }

  void define(Draft& draft, const Formula& result) {
    drafts_.define(graph_.output(id_), draft, result);
  }

  /// Prefers the frame in which the input is computed, which costs no change of layout.
  std::optional<RowFrame> find_rows(const Marks& marks) const {
    std::vector<Axes> frames{frame_of(shape_), merged_frame(shape_, marks)};
    if (const Draft* home = drafts_.home(stored_.value); home && !partial_)
      frames.insert(frames.begin(), home->frame);
    for (const Axes& frame : frames)
      if (const std::optional<RowFrame> rows = rows_under(shape_, marks, frame)) return rows;
    return std::nullopt;
  }

  FramedAxis indexed_frame(std::int64_t attribute) const {
    const std::size_t axis = graph::resolve_axis(attribute, shape_.size());
    if (shape_[axis] > kLongestExactCount)
      fail("{}: its axis has {} elements; expected at most {}", graph_.describe(id_), shape_[axis],
           kLongestExactCount);
    return frame_with_axis(shape_, axis);
  }

  static void finish_integers(graph::Reduce::Kind kind, std::int64_t length, Reduction& last) {
    using Kind = graph::Reduce::Kind;
    if (kind == Kind::mean) last.divisor = length;
    if (kind == Kind::l2) last.finish = Reduction::Finish::square_root;
    if (kind == Kind::log_sum) last.finish = Reduction::Finish::log;
  }

  static Formula finish_reduce(graph::Reduce::Kind kind, double length, EpilogueBuilder& epilogue) {
    using Kind = graph::Reduce::Kind;
    Formula x = epilogue.source();
    if (kind == Kind::l2) x = epilogue.unary(x, Unary::Function::square_root);
    if (kind == Kind::log_sum) x = epilogue.unary(x, Unary::Function::log);
    return kind == Kind::mean ? epilogue.affine(x, {1 / length}, {0}) : x;
  }

  /// Exporters spell a GroupNormalization as an InstanceNormalization between reshapes. It then
  /// works on the channels that the input was computed with, so that its neighbours can join it.
  void see_channels_of_groups() {
    const Draft* home = drafts_.home(stored_.value);
    if (home && home->frame.batch == shape_[0] && home->frame.channels % shape_[1] == 0)
      shape_ = listed(home->frame);
  }

  /// Nothing if the rows are whole channels that are better served by gather_statistics().
  std::optional<RowFrame> normalized_rows(const graph::Normalize& op, std::int64_t run) const {
    const Axes frame = frame_of(shape_);
    const std::int64_t pixels = volume(frame.spatial);
    const bool is_layer = op.kind == graph::Normalize::Kind::layer;
    Marks marks(shape_.size(), true);
    std::fill_n(marks.begin(), is_layer ? graph::resolve_axis(op.axis, shape_.size()) : 0, false);
    if (is_layer && run == shape_.back()) {
      // Unless its input has the rows along the channels, it takes the frame in which a MatMul
      // after it reads.
      const std::optional<RowFrame> rows = find_rows(marks);
      if (drafts_.home(stored_.value) && rows && rows->axes[kChannelAxis]) return rows;
      return RowFrame{{element_count(shape_) / run, run}, only(kChannelAxis)};
    }

    const bool is_channel = run == pixels;
    const bool is_sample = run == frame.channels * pixels;
    if (is_channel || is_sample) {
      if (run > (is_channel ? kLongestNormalizedChannel : kLongestRow) && pixels > 1)
        return std::nullopt;
      return RowFrame{frame, {false, is_sample, true, true, true}};
    }
    return is_layer ? find_rows(marks) : std::nullopt;
  }

  Factor read_factor(std::size_t input, bool broadcasts, const Axes& frame) {
    const std::optional<graph::ValueId> value = graph_.optional_input(id_, input);
    if (!value) return {};
    if (!broadcasts) {
      const Channelwise given = constant_numbers(graph_, *value);
      Channelwise numbers;
      for (const double number : given)
        numbers.insert(numbers.end(), frame.channels / std::ssize(given), number);
      return {numbers};
    }
    if (const auto numbers = as_channelwise(graph_, *value, shape_, frame)) return {*numbers};
    return {.view = placer_.read_broadcast(*value, shape_, frame)};
  }

  /// The mean and the gain of each element's run of whole channels, as operands of frame_of().
  std::vector<View> gather_statistics(std::int64_t run, float epsilon) {
    const Axes frame = frame_of(shape_);
    const RowFrame parts{in_parts_for_moments(frame), only(kWidthAxis)};
    std::vector<View> moments =
        open_stage(reduction(RowKind::moments, parts.axes), read(parts.frame), parts.reduced(), 2)
            .stage.outputs;

    // No stride repeats a group's numbers for its channels, so each channel works them out.
    const std::int64_t members = run / volume(frame.spatial);
    const std::int64_t groups = frame.channels / members;
    const std::int64_t copies = groups == 1 ? 1 : members;
    const std::int64_t length = members * parts.frame.spatial[1];
    const RowFrame rows{{frame.batch, groups, {1, copies, length}}, only(kWidthAxis)};
    for (View& view : moments)
      view = {view.buffer, view.type, rows.frame, {groups * length, length, {0, 0, 1}}};
    Draft& merge = open_stage({RowKind::mean_and_gain, rows.axes, {}, epsilon}, moments.front(),
                              rows.reduced(), 2);
    merge.stage.operands = {moments.back()};

    std::vector<View> statistics = merge.stage.outputs;
    for (View& view : statistics)
      view = {view.buffer, view.type, frame, {groups * copies, groups == 1 ? 0 : 1, {0, 0, 0}}};
    return statistics;
  }

  Formula standardized(Draft& draft, const std::vector<View>& statistics) {
    EpilogueBuilder& epilogue = draft.epilogue;
    Formula x = epilogue.source();
    if (stored_.quantization) x = epilogue.dequantize(x, *stored_.quantization);
    const Formula mean = drafts_.load(draft, stored_.value, statistics.front());
    const Formula gain = drafts_.load(draft, stored_.value, statistics.back());
    // Later factors must not be multiplied into a difference of numbers that may nearly cancel.
    Formula deviation = epilogue.add(x, epilogue.affine(mean, {-1}, {0}));
    epilogue.evaluate(deviation);
    return epilogue.multiply(deviation, gain);
  }

  const graph::Graph& graph_;
  graph::NodeId id_;
  Drafts& drafts_;
  Placer& placer_;
  Stored stored_;
  /// Stands in for the input, once a stage has reduced some of that.
  std::optional<View> partial_;
  Shape shape_;  ///< Of the input, or of partial_.
  int stages_ = 0;
};

}  // namespace

void lower_rows(const graph::Graph& graph, graph::NodeId node, Drafts& drafts, Placer& placer) {
  std::visit(RowLowering(graph, node, drafts, placer), graph.node(node).op);
}

}  // namespace qfuse::plan
