#include "plan/lower/working_types.h"

#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "graph/quantization.h"
#include "plan/ir/walk.h"
#include "plan/lower/geometry.h"
#include "plan/lower/weight_cache.h"

namespace qfuse::plan {
namespace {

using graph::index_of;
using graph::NodeId;
using graph::ValueId;

/// Which values stay FP32. A reshape shares the mark of its input, as it does its memory.
class WideValues {
 public:
  WideValues(const graph::Graph& graph, const std::vector<NodeId>& order, bool minds_range,
             WeightCache* cache)
      : graph_(graph),
        minds_range_(minds_range),
        cache_(cache),
        roots_(graph.value_limit()),
        marks_(graph.value_limit()),
        multiplied_(graph.value_limit()) {
    for (std::size_t i = 0; i < roots_.size(); ++i) roots_[i] = i;
    for (const NodeId node : order) {
      const graph::Op& op = graph.node(node).op;
      if (graph::is_reshape(op)) roots_[index_of(graph.output(node))] = root(graph.input(node, 0));
      if (graph::has_weights(op) && !takes_expectation(graph, node))
        multiplied_[root(graph.input(node, 0))] = true;
    }
    mark_box_decoding(order);
    mark_sampling_positions(order);
    for (const NodeId node : order)
      if (graph.is_run_time(graph.output(node))) visit(node);
  }

  bool contains(ValueId value) const { return marks_[root(value)]; }

 private:
  std::size_t root(ValueId value) const { return roots_[index_of(value)]; }

  bool is_product(NodeId node) const {
    const graph::Op& op = graph_.node(node).op;
    return (graph::has_weights(op) && !takes_expectation(graph_, node)) ||
           graph::is<graph::MatrixProduct, graph::Attention, graph::WeightedSamples>(op);
  }

  /// Whether it adds a grid of positions, or scales to pixels, by the size of its constant.
  bool makes_positions(NodeId node) const {
    constexpr float kLeastPosition = 16;
    const graph::Node& own = graph_.node(node);
    return graph::is<graph::Add, graph::Sub, graph::Mul>(own.op) &&
           std::ranges::any_of(own.inputs, [&](ValueId input) {
             const Tensor* elements = graph_.constant(input);
             return elements && elements->type() == DType::f32 &&
                    std::ranges::any_of(elements->values<float>(),
                                        [](float x) { return std::abs(x) >= kLeastPosition; });
           });
  }

  /// Marks what leads from the last products to positions. At 640, a half's step is half a pixel.
  void mark_box_decoding(const std::vector<NodeId>& order) {
    std::vector<bool> feeds_product(graph_.value_limit());
    for (auto node = order.rbegin(); node != order.rend(); ++node) {
      const graph::Node& own = graph_.node(*node);
      const bool is_before_product = feeds_product[index_of(graph_.output(*node))];
      for (std::size_t i = 0; i < own.inputs.size(); ++i)
        if ((is_before_product || is_product(*node)) && !(i == 1 && reads_coordinates(own.op)))
          feeds_product[index_of(own.inputs[i])] = true;
    }
    for (auto node = order.rbegin(); node != order.rend(); ++node) {
      const ValueId result = graph_.output(*node);
      if (feeds_product[index_of(result)] || !graph_.is_run_time(result)) continue;
      if (makes_positions(*node) && !multiplied_[root(result)]) marks_[root(result)] = true;
      if (!contains(result) || graph::is<graph::Softmax>(graph_.node(*node).op)) continue;
      for (const ValueId input : graph_.node(*node).inputs)
        if (graph_.is_run_time(input) && !feeds_product[index_of(input)] &&
            !multiplied_[root(input)])
          marks_[root(input)] = true;
    }
  }

  /// Marks what leads from the last products to a grid, such as the sum of an optical flow's steps.
  /// Those steps are small, and their halves hold them.
  void mark_sampling_positions(const std::vector<NodeId>& order) {
    std::vector<bool> feeds_grid(graph_.value_limit());
    for (auto node = order.rbegin(); node != order.rend(); ++node) {
      const graph::Node& own = graph_.node(*node);
      const ValueId result = graph_.output(*node);
      const bool is_position = feeds_grid[index_of(result)] && graph_.is_run_time(result) &&
                               graph_.type(result) == DType::f32 && !comes_from_product(result);
      if (is_position && !multiplied_[root(result)]) marks_[root(result)] = true;
      for (std::size_t i = 0; i < own.inputs.size(); ++i)
        if (is_position || is_grid(own.op, i)) feeds_grid[index_of(own.inputs[i])] = true;
    }
  }

  static bool is_grid(const graph::Op& op, std::size_t input) {
    return graph::is<graph::WeightedSamples>(op) ? input % 2 == 1
                                                 : input == 1 && reads_coordinates(op);
  }

  static bool is_move(const graph::Op& op) {
    return graph::is_reshape(op) || graph::is<graph::Transpose, graph::Slice, graph::Gather>(op);
  }

  /// Directly or through moves.
  bool comes_from_product(ValueId value) const {
    std::optional<NodeId> node = graph_.producer(value);
    while (node && is_move(graph_.node(*node).op)) node = graph_.producer(graph_.input(*node, 0));
    return node && is_product(*node);
  }

  void visit(NodeId node) {
    const graph::Op& op = graph_.node(node).op;
    const ValueId x = graph_.input(node, 0);
    const ValueId result = graph_.output(node);
    if (graph::is<graph::Cast>(op) && is_long_integer(graph_.type(result))) marks_[root(x)] = true;
    if (graph::has_weights(op) && is_beyond_halves(graph_.input(node, 1))) marks_[root(x)] = true;
    if (reads_coordinates(op)) marks_[root(graph_.input(node, 1))] = true;
    if (graph::is<graph::WeightedSamples>(op))
      for (std::size_t grid = 1; grid < graph_.node(node).inputs.size(); grid += 2)
        mark_with_moves(graph_.input(node, grid));
    // Its result holds the running totals, and a half stops counting at 2,048.
    if (const auto* scatter = std::get_if<graph::Scatter>(&op); scatter && scatter->accumulates())
      marks_[root(result)] = true;
    if (graph::is<graph::Custom>(op)) {
      for (const ValueId input : graph_.node(node).inputs) marks_[root(input)] = true;
      marks_[root(result)] = true;
    }
    // A product is worth its halves, and a run reports it if they overflow.
    if (gives_wide_numbers(node) && !multiplied_[root(result)]) marks_[root(result)] = true;
  }

  /// For a value that is read where it lay before those.
  void mark_with_moves(ValueId value) {
    marks_[root(value)] = true;
    if (const std::optional<NodeId> node = graph_.producer(value);
        node && is_move(graph_.node(*node).op))
      mark_with_moves(graph_.input(*node, 0));
  }

  bool gives_wide_numbers(NodeId node) const {
    using namespace graph;
    const Op& op = graph_.node(node).op;
    const std::vector<ValueId>& inputs = graph_.node(node).inputs;
    if (is<Cast>(op) && is_long_integer(graph_.type(inputs[0]))) return true;
    if (is<graph::CumSum>(op)) return true;
    if (has_weights(op) || is<graph::MatrixProduct>(op))
      return holds_plain_codes(inputs[0]) || holds_plain_codes(inputs[1]);
    if (is<Softmax, Sigmoid, Tanh, Erf, HardSigmoid, Normalize, Dequantize>(op)) return false;
    if (is<graph::Attention>(op)) return contains(inputs[2]);
    if (is<graph::WeightedSamples>(op)) {
      // Every second input is a grid.
      for (std::size_t i = 0; i < inputs.size(); i += 2)
        if (contains(inputs[i])) return true;
      return false;
    }
    if (is<Clip>(op) || reads_coordinates(op)) return contains(inputs[0]);
    return std::ranges::any_of(
        inputs, [&](ValueId input) { return contains(input) || is_beyond_halves(input); });
  }

  bool is_beyond_halves(ValueId value) const {
    const Tensor* elements = graph_.constant(value);
    if (!minds_range_ || !elements || elements->type() != DType::f32) return false;
    const auto search = [&] {
      Tensor is_found(DType::boolean, {});
      is_found.values<bool>()[0] = std::ranges::any_of(elements->values<float>(), overflows_half);
      return is_found;
    };
    return derived(cache_, *elements, "beyond halves", search).values<bool>()[0];
  }

  /// As the sides of a ConvInteger do, whose sums are large.
  bool holds_plain_codes(ValueId value) const {
    const std::optional<NodeId> node = graph_.producer<graph::Dequantize>(value);
    return node && std::ranges::all_of(graph::scales_of(graph_, *node),
                                       [](float scale) { return scale == 1; });
  }

  const graph::Graph& graph_;
  bool minds_range_;
  WeightCache* cache_;
  std::vector<std::size_t> roots_;
  std::vector<bool> marks_;       ///< By root.
  std::vector<bool> multiplied_;  ///< Whether a node with weights reads it.
};

}  // namespace

bool takes_expectation(const graph::Graph& graph, NodeId node) {
  const ValueId shares = graph.input(node, 0);
  return graph.producer<graph::Softmax>(shares) &&
         element_count(graph.shape(shares)) == element_count(graph.shape(graph.output(node))) *
                                                   element_count(graph.shape(graph.input(node, 1)));
}

WorkingTypes::WorkingTypes(const graph::Graph& graph, const std::vector<NodeId>& order,
                           const Options& options) {
  const WideValues wide(graph, options.fp16 || options.bf16 ? order : std::vector<NodeId>{},
                        options.fp16, options.weight_cache);
  for (std::size_t i = 0; i < graph.value_limit(); ++i) {
    const auto value = static_cast<ValueId>(i);
    types_.push_back(wide.contains(value) ? graph.type(value)
                                          : options.working_type(graph.type(value)));
  }
}

void mark_narrowed_views(Plan& plan, const graph::Graph& imported, const Options& options) {
  if (!options.fp16 && !options.has_added_halves) return;
  for (Layer& layer : plan.layers)
    for_each_view(layer.stages.front(), [&](View& view) {
      const std::optional<ValueId> value = imported.find_value(view.value);
      view.is_narrowed = options.has_added_halves || !value || imported.type(*value) != DType::f16;
    });
}

}  // namespace qfuse::plan
