#include "passes/merge_linear_attention.h"

#include <algorithm>

#include "core/format.h"
#include "graph/infer.h"
#include "graph/movement.h"
#include "graph/permutation.h"
#include "passes/builders.h"

namespace qfuse::passes {

using namespace graph;

namespace {

class LinearAttentionMerger {
 public:
  LinearAttentionMerger(const Graph& graph, NodeId division)
      : graph_(graph), division_(division), rank_(graph.shape(graph.output(division)).size()) {}

  /// Whether the division ends the pattern, with the ones as the last row or the last column.
  bool matches(bool is_transposed) {
    if (rank_ < 2 || rank_ > 2 + Attention::kMostStackAxes) return false;
    is_transposed_ = is_transposed;
    nodes_ = {division_};
    const std::optional<NodeId> outer = follow_quotient();
    if (!outer) return false;
    queries_ = factor(*outer, 0);
    const std::optional<NodeId> inner = take<MatrixProduct>(factor(*outer, 1));
    if (!inner) return false;
    keys_ = factor(*inner, 0);
    const std::optional<NodeId> pad = take<Pad>(factor(*inner, 1));
    if (!pad || !appends_ones(*pad)) return false;
    values_ = graph_.input(*pad, 0);

    const Shape& result = graph_.shape(graph_.output(division_));
    const auto suits = [&](ValueId side) {
      const Shape& shape = graph_.shape(side);
      return graph_.is_run_time(side) && is_half_or_single(graph_.type(side)) &&
             shape.size() == rank_ && std::equal(shape.begin(), shape.end() - 2, result.begin());
    };
    return suits(queries_) && suits(keys_) && suits(values_);
  }

  /// Why the one kernel does not serve a match. Empty if it does.
  std::string obstacle() const {
    // A block has a head, so a few long ones would leave a GPU idle.
    constexpr std::int64_t kMostProductsOfAHead = 1 << 21;
    constexpr std::int64_t kHeadsThatFillAGpu = 64;
    const Shape& result = graph_.shape(graph_.output(division_));
    const std::int64_t head = graph_.shape(queries_)[head_axis()];
    if (std::max(head, result[head_axis()]) > Attention::Linear::kLargestHead)
      return formatted("a head has more than {} numbers", Attention::Linear::kLargestHead);
    const std::int64_t heads = element_count(Shape(result.begin(), result.end() - 2));
    const std::int64_t values =
        std::max(element_count(result), element_count(graph_.shape(values_)));
    if (heads < kHeadsThatFillAGpu && values * head > heads * kMostProductsOfAHead)
      return "separate products are faster for so few heads with so many tokens";
    return {};
  }

  Patch merged() && {
    Patch patch(graph_, "merge_linear_attention");
    const auto transposed = [&](ValueId value, bool is_wanted = true) {
      return is_wanted ? patch.add(division_, transpose_by(swapping_last_axes(rank_)), {value})
                       : value;
    };
    // The keys are read transposed, as exporters write them before the product.
    bool are_keys_rows = is_transposed_;
    if (const auto swap = graph_.producer<Transpose>(keys_);
        swap && permutation_of(graph_, *swap) == swapping_last_axes(rank_) &&
        take<Transpose>(keys_)) {
      keys_ = graph_.input(*swap, 0);
      are_keys_rows = !are_keys_rows;
    }
    const auto is_rectified = [&](ValueId side) {
      return graph_.producer<Relu>(side) && has_one_reader(graph_, side);
    };
    const bool rectifies = is_rectified(queries_) && is_rectified(keys_);
    if (rectifies)
      for (ValueId* side : {&queries_, &keys_}) *side = graph_.input(*take<Relu>(*side), 0);

    const ValueId result = graph_.output(division_);
    const ValueId merged = patch.add(
        product_,
        Attention{.type = graph_.type(result), .linear = Attention::Linear{epsilon_, rectifies}},
        {transposed(queries_, is_transposed_), transposed(keys_, !are_keys_rows),
         transposed(values_, is_transposed_)});
    if (is_transposed_)
      patch.set_origin(merged, {graph_.name(result), graph_.shape(result),
                                transpose_by(swapping_last_axes(rank_)).permutation});
    patch.replace(result, transposed(merged, is_transposed_));
    for (const NodeId node : nodes_) {
      if (node != product_) patch.absorb(node, merged);
      patch.remove(node);
    }
    return patch;
  }

 private:
  std::size_t head_axis() const { return rank_ - (is_transposed_ ? 2 : 1); }

  /// Of the product as the untransposed pattern has it.
  ValueId factor(NodeId product, std::size_t side) const {
    return graph_.input(product, is_transposed_ ? 1 - side : side);
  }

  /// The value's producer, if it is of that kind and serves only the pattern.
  template <class Kind>
  std::optional<NodeId> take(ValueId value) {
    const std::optional<NodeId> node = graph_.producer<Kind>(value);
    if (!node || !has_one_reader(graph_, value) || graph_.shape(value).size() != rank_)
      return std::nullopt;
    return nodes_.emplace_back(*node);
  }

  /// The product whose columns are divided by its last one, perhaps plus a constant.
  std::optional<NodeId> follow_quotient() {
    ValueId divisor = graph_.input(division_, 1);
    epsilon_ = 0;
    if (const std::optional<NodeId> sum = take<Add>(divisor)) {
      const std::size_t side = graph_.constant(graph_.input(*sum, 0)) ? 0 : 1;
      const std::optional<double> number = single_number(graph_, graph_.input(*sum, side));
      if (!number) return std::nullopt;
      epsilon_ = static_cast<float>(*number);
      divisor = graph_.input(*sum, 1 - side);
    }
    const std::optional<NodeId> most = take<Slice>(graph_.input(division_, 0));
    const std::optional<NodeId> last = take<Slice>(divisor);
    if (!most || !last) return std::nullopt;
    const ValueId whole = graph_.input(*most, 0);
    const std::int64_t head = graph_.shape(whole)[head_axis()] - 1;
    const std::optional<NodeId> product = graph_.producer<MatrixProduct>(whole);
    if (!product || graph_.input(*last, 0) != whole || graph_.use_count(whole) != 2 ||
        graph_.is_output(whole) || !cuts(*most, 0, head) || !cuts(*last, head, 1))
      return std::nullopt;
    product_ = *product;
    return nodes_.emplace_back(*product);
  }

  /// Whether it takes this run of the head, and all of the other axes.
  bool cuts(NodeId slice, std::int64_t start, std::int64_t length) const {
    const Shape& whole = graph_.shape(graph_.input(slice, 0));
    const std::vector<SliceAxis> axes =
        slice_of(Slice{}, operands_of(graph_, graph_.node(slice).inputs));
    for (std::size_t axis = 0; axis < rank_; ++axis) {
      const bool is_head = axis == head_axis();
      if (axes[axis].step != 1 || axes[axis].start != (is_head ? start : 0) ||
          axes[axis].output != (is_head ? length : whole[axis]))
        return false;
    }
    return true;
  }

  bool appends_ones(NodeId pad) const {
    const std::vector<ValueId>& inputs = graph_.node(pad).inputs;
    const auto is_run_time = [&](ValueId input) { return graph_.is_run_time(input); };
    if (graph_.op<Pad>(pad).mode != Pad::Mode::constant ||
        std::any_of(inputs.begin() + 1, inputs.end(), is_run_time))
      return false;
    const Operands operands = operands_of(graph_, inputs);
    const std::vector<PadAxis> axes = pads_of(operands);
    for (std::size_t axis = 0; axis < rank_; ++axis)
      if (axes[axis].before != 0 || axes[axis].after != (axis == head_axis() ? 1 : 0)) return false;
    return pad_value(operands) == 1;
  }

  const Graph& graph_;
  NodeId division_;
  std::size_t rank_;
  bool is_transposed_ = false;
  std::vector<NodeId> nodes_;
  NodeId product_{};
  ValueId queries_{};
  ValueId keys_{};
  ValueId values_{};
  float epsilon_ = 0;
};

}  // namespace

void merge_linear_attention(Graph& graph, Remarks& remarks) {
  for (const NodeId division : graph.find_all<Div>()) {
    LinearAttentionMerger merger(graph, division);
    if (!merger.matches(false) && !merger.matches(true)) continue;
    if (const std::string obstacle = merger.obstacle(); !obstacle.empty())
      remarks.missed({{graph.node(division).name},
                      formatted("{} is not fused with its products as linear attention: {}",
                                graph.describe(division), obstacle),
                      "divide the channels among more heads"});
    else
      graph.apply(std::move(merger).merged());
  }
}

}  // namespace qfuse::passes
