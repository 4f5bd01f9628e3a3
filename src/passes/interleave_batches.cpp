#include "passes/interleave_batches.h"

#include <algorithm>
#include <map>
#include <optional>

#include "graph/movement.h"
#include "graph/samples.h"
#include "passes/builders.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// Which of so many equal parts along the first axis the node cuts out, if it does nothing else.
std::optional<std::int64_t> part_cut_by(const Graph& graph, NodeId id, std::int64_t parts) {
  const Node& node = graph.node(id);
  if (!is<Slice, Split>(node.op)) return std::nullopt;
  const Operands operands = operands_of(graph, node.inputs);
  const std::vector<SliceAxis> cuts =
      is<Slice>(node.op) ? slice_of(Slice{}, operands) : slice_of(graph.op<Split>(id), operands);
  Shape part = operands.front().shape;
  part.front() /= parts;
  if (graph.shape(graph.output(id)) != part || cuts.front().start % part.front() != 0 ||
      std::ranges::any_of(cuts, [](const SliceAxis& cut) { return cut.step != 1; }))
    return std::nullopt;
  return cuts.front().start / part.front();
}

/// Rewrites what follows one Concat. `larger` is the same graph at a larger batch size.
class Interleaving {
 public:
  Interleaving(const Graph& graph, const Graph& larger, NodeId concat)
      : graph_(graph),
        larger_(larger),
        concat_(concat),
        parts_(std::ssize(graph.node(concat).inputs)),
        patch_(graph, "interleave_batches") {}

  /// Nothing if a node before the cuts could tell the new order of the rows from the old one.
  std::optional<Patch> make() {
    if (!joins_equal_parts(graph_) || !joins_equal_parts(larger_)) return std::nullopt;
    const std::vector<ValueId>& images = graph_.node(concat_).inputs;
    const ValueId joined = patch_.add(concat_, Concat{1}, images);
    interleaved_[graph_.output(concat_)] = with_front(concat_, joined, {-1}, images.front());
    patch_.remove(concat_);

    for (const NodeId id : graph_.nodes()) {
      std::vector<ValueId> inputs = graph_.node(id).inputs;
      if (std::ranges::none_of(inputs, [&](ValueId x) { return interleaved_.contains(x); }))
        continue;
      for (ValueId& input : inputs)
        if (interleaved_.contains(input))
          input = interleaved_[input];
        else if (graph_.shape(input) != larger_.shape(input))
          return std::nullopt;
      if (!rewrite(id, inputs)) return std::nullopt;
      patch_.remove(id);
    }
    return std::move(patch_);
  }

 private:
  bool joins_equal_parts(const Graph& graph) const {
    const std::vector<ValueId>& inputs = graph.node(concat_).inputs;
    const Shape& first = graph.shape(inputs.front());
    return first.size() > 1 && element_count(first) > 0 && has_all_rows(graph.output(concat_)) &&
           std::ranges::all_of(inputs, [&](ValueId x) { return graph.shape(x) == first; });
  }

  /// Whether its first axis is that of the Concat, and no other one grows with the batch.
  bool has_all_rows(ValueId value) const {
    const auto has_rows = [&](const Graph& graph) {
      return graph.shape(value).front() == graph.shape(graph.output(concat_)).front();
    };
    const Shape& shape = graph_.shape(value);
    const Shape& other = larger_.shape(value);
    return !graph_.is_output(value) && !shape.empty() && shape.size() == other.size() &&
           has_rows(graph_) && has_rows(larger_) && shape.front() != other.front() &&
           std::equal(shape.begin() + 1, shape.end(), other.begin() + 1);
  }

  bool rewrite(NodeId id, const std::vector<ValueId>& inputs) {
    const Node& node = graph_.node(id);
    const ValueId result = graph_.output(id);
    if (is<ShapeOf>(node.op)) {
      patch_.replace(result, patch_.add(id, node.op, inputs));
    } else if (const auto part = part_cut_by(graph_, id, parts_)) {
      if (part != part_cut_by(larger_, id, parts_)) return false;
      const ValueId apart = with_front(id, inputs.front(), {-1, parts_}, inputs.front());
      const ValueId own =
          patch_.add(id, Slice{},
                     {apart, add_integers(patch_, {*part}), add_integers(patch_, {*part + 1}),
                      add_integers(patch_, {1})});
      patch_.replace(result, with_front(id, own, {-1}, inputs.front()));
    } else {
      if (!has_all_rows(result) || mixes_samples(node.op, operands_of(larger_, node.inputs)))
        return false;
      interleaved_[result] = patch_.add(id, node.op, inputs);
    }
    return true;
  }

  /// Reshapes `x` to the shape of `like`, with `front` in place of its first extent.
  ValueId with_front(NodeId original, ValueId x, const Shape& front, ValueId like) {
    const ValueId rest = patch_.add(original, ShapeOf{.start = 1}, {like});
    const ValueId shape = patch_.add(original, Concat{0}, {add_integers(patch_, front), rest});
    return patch_.add(original, Reshape{}, {x, shape});
  }

  const Graph& graph_;
  const Graph& larger_;
  NodeId concat_;
  std::int64_t parts_;
  Patch patch_;
  std::map<ValueId, ValueId> interleaved_;
};

bool joins_along_the_batch(const Graph& graph, NodeId concat) {
  const ValueId result = graph.output(concat);
  return graph.is_run_time(result) && graph.node(concat).inputs.size() > 1 &&
         resolve_axis(graph.op<Concat>(concat).axis, graph.shape(result).size()) == 0;
}

}  // namespace

void interleave_batches(Graph& graph, const InputShapes& shapes) {
  std::vector<NodeId> concats = graph.find_all<Concat>();
  std::erase_if(concats, [&](NodeId id) { return !joins_along_the_batch(graph, id); });
  if (concats.empty() || !share_first_extent(shapes)) return;

  Graph rewritten = graph;
  for (const NodeId concat : concats) {
    const std::optional<Graph> larger =
        at_batch(rewritten, shapes, shapes.begin()->second.front() + 1);
    std::optional<Patch> patch =
        larger ? Interleaving(rewritten, *larger, concat).make() : std::nullopt;
    if (!patch) return;
    rewritten.apply(std::move(*patch));
  }
  if (treats_samples_alike(rewritten, shapes)) graph = std::move(rewritten);
}

}  // namespace qfuse::passes
