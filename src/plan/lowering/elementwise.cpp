#include "plan/lowering/elementwise.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "core/error.h"
#include "plan/lowering/activations.h"
#include "plan/lowering/frame.h"
#include "plan/lowering/parameters.h"

namespace qfuse::plan {
namespace {

using graph::NodeId;
using graph::ValueId;

// They bound a kernel's size and arguments, and are far above what one block of a network needs.
constexpr std::size_t kMostFusedNodes = 32;
constexpr std::size_t kMostOperands = 4;

/// A constant's numbers, if they change at most from one channel to the next.
std::optional<Channelwise> as_channelwise(const graph::Graph& graph, ValueId constant,
                                          const Shape& shape, const Axes& frame) {
  const std::optional<Axes> strides = broadcast_strides(graph.shape(constant), shape, frame);
  if (!strides || strides->batch != 0 || strides->spatial != Spatial{0, 0, 0}) return std::nullopt;
  return constant_numbers(graph, constant);
}

/// Lowers one node.
class Elementwise {
 public:
  Elementwise(const graph::Graph& graph, NodeId id, Drafts& drafts)
      : graph_(graph),
        id_(id),
        node_(graph.node(id)),
        shape_(graph.shape(graph.output(id))),
        drafts_(drafts),
        main_(node_.inputs.front()) {
    if (!graph::is_binary(node_.op)) return;
    other_ = node_.inputs.back();
    if (precedence(*other_) > precedence(main_)) std::swap(main_, *other_);
  }

  /// The layer that it could join.
  Draft* host() const { return drafts_.home(main_); }

  std::optional<graph::Remark> obstacle(const Options& options) const {
    const Draft& draft = *host();
    const auto because = [&](std::string_view reason, std::string remedy) {
      return graph::Remark{{node_.name},
                           formatted("{} is not fused into '{}': {}", graph_.describe(id_),
                                     draft.layer.name, reason),
                           std::move(remedy)};
    };

    if (const std::string_view name = fusion_name(); !options.allows(name))
      return because(formatted("{} is disabled", name), formatted("do not disable {}", name));
    if (const auto axis = parameter_axis();
        axis && !same_channels(frame_along(shape_, *axis), draft.frame))
      return because(formatted("its parameters run along axis {} of {}, which is not that layer's "
                               "channels",
                               *axis, to_string(shape_)),
                     "use one parameter per tensor or per channel, before any reshape");
    if (element_count(graph_.shape(main_)) != element_count(shape_))
      return because(formatted("it broadcasts that layer's {} result to {}",
                               to_string(graph_.shape(main_)), to_string(shape_)),
                     "none, unless the smaller side can be computed first");
    if (other_ && !broadcast_strides(graph_.shape(*other_), shape_, draft.frame))
      return because(formatted("'{}' is broadcast along a part of one of that layer's axes",
                               graph_.name(*other_)),
                     "apply it before the reshape, or give it the full shape");
    // A Dequantize costs nothing here: most of its readers take the codes instead.
    const bool is_full = draft.fused_nodes >= kMostFusedNodes ||
                         (other_ && draft.layer.operands.size() >= kMostOperands);
    if (is_full && !graph::is<graph::Dequantize>(node_.op))
      return because(formatted("a layer takes at most {} nodes and {} further inputs",
                               kMostFusedNodes, kMostOperands),
                     "none; the rest of the chain is fused in a layer of its own");
    return std::nullopt;
  }

  void join() {
    Draft& draft = *host();
    if (other_ && graph_.is_run_time(*other_) && drafts_.home(*other_) != &draft)
      draft.layer.name += " + " + node_.name;
    const Formula x = drafts_.formula(main_);
    if (other_ && drafts_.home(*other_) == &draft)
      define(draft, combine(draft.epilogue, x, drafts_.formula(*other_)));
    else
      define(draft, apply(draft, x, read_other(draft.frame)));
  }

  void start_layer() {
    const std::optional<std::size_t> axis = parameter_axis();
    const Axes frame = axis ? frame_along(shape_, *axis) : frame_of(shape_);
    // The side that is broadcast becomes the operand.
    if (other_ && graph_.is_run_time(*other_) &&
        element_count(graph_.shape(*other_)) > element_count(graph_.shape(main_)))
      std::swap(main_, *other_);
    // Reading may add layers, which must come before this one.
    const Read main = read(main_, frame);
    const std::optional<Read> other = read_other(frame);
    Draft& draft = drafts_.open({.name = node_.name, .operation = Pointwise{}, .input = main.view},
                                main.stored.value, frame);
    define(draft, apply(draft, decoded(draft, draft.epilogue.source(), main.stored), other));
  }

 private:
  struct Read {
    Stored stored;
    View view;
  };

  /// A binary operator goes where the side with the higher precedence is computed.
  std::tuple<bool, std::size_t, std::int64_t> precedence(ValueId side) const {
    const Draft* home = drafts_.home(side);
    return {graph_.is_run_time(side), home ? home->position + 1 : 0,
            element_count(graph_.shape(side))};
  }

  /// Empty if it cannot be disabled.
  std::string_view fusion_name() const {
    if (graph::is<graph::BatchNorm>(node_.op)) return fusion::kBatchNorm;
    if (graph::is_unary(node_.op) || graph::is<graph::PRelu>(node_.op)) return fusion::kActivation;
    if (graph::is_binary(node_.op)) return fusion::kAdd;
    if (graph::is<graph::Quantize>(node_.op)) return fusion::kQuantize;
    return {};
  }

  /// The axis along which its parameters differ.
  std::optional<std::size_t> parameter_axis() const {
    if (graph::is<graph::Quantize, graph::Dequantize>(node_.op))
      return simplest_quantization(graph_, id_).axis;
    if (graph::is<graph::BatchNorm>(node_.op) && shape_.size() > 1 && shape_[1] > 1) return 1;
    return std::nullopt;
  }

  Read read(ValueId value, const Axes& frame) {
    const Stored stored = stored_form(graph_, value);
    return {stored, drafts_.read_broadcast(stored.value, shape_, frame)};
  }

  /// Nothing if there is no other side, or if apply_constant() can take it without adding a layer.
  std::optional<Read> read_other(const Axes& frame) {
    if (!other_) return std::nullopt;
    if (!graph_.is_run_time(*other_) && broadcast_strides(graph_.shape(*other_), shape_, frame))
      return std::nullopt;
    return read(*other_, frame);
  }

  static Formula decoded(Draft& draft, const Formula& loaded, const Stored& stored) {
    return stored.quantization ? draft.epilogue.dequantize(loaded, *stored.quantization) : loaded;
  }

  Formula apply(Draft& draft, const Formula& x, const std::optional<Read>& other) {
    EpilogueBuilder& epilogue = draft.epilogue;
    const graph::Op& op = node_.op;
    if (other) return combine_with_operand(draft, x, *other);
    if (other_) return apply_constant(draft, x, *other_);
    if (graph::is_unary(op)) return apply_activation(graph_, id_, x, epilogue);
    if (graph::is<graph::Quantize>(op))
      return epilogue.quantize(x, simplest_quantization(graph_, id_));
    if (graph::is<graph::Dequantize>(op))
      return epilogue.dequantize(x, simplest_quantization(graph_, id_));
    if (graph::is<graph::BatchNorm>(op)) {
      const auto [scale, bias] = batch_norm_of(graph_, id_);
      return epilogue.affine(x, scale, bias);
    }
    if (const auto* cast = std::get_if<graph::Cast>(&op))
      return cast->to == DType::f16 ? epilogue.round_to_half(x) : x;
    bug(formatted("{} cannot be lowered", graph_.describe(id_)));
  }

  /// A constant that is one number per channel needs no operand.
  Formula apply_constant(Draft& draft, const Formula& x, ValueId constant) {
    EpilogueBuilder& epilogue = draft.epilogue;
    const graph::Op& op = node_.op;
    if (graph::is<graph::Add>(op))
      return add_constant(graph_, drafts_, draft, x, shape_, constant, 1);
    if (graph::is<graph::Sub>(op)) {
      const double sign = main_is_first() ? 1 : -1;
      return add_constant(graph_, drafts_, draft, epilogue.affine(x, {sign}, {0}), shape_, constant,
                          -sign);
    }
    if (const auto numbers = as_channelwise(graph_, constant, shape_, draft.frame)) {
      if (graph::is<graph::Mul>(op) &&
          std::ranges::all_of(*numbers, [](double n) { return std::isfinite(n); }))
        return epilogue.affine(x, *numbers, {0});
      if (graph::is<graph::Div>(op) && main_is_first() && std::ranges::all_of(*numbers, is_tame))
        return epilogue.divide(x, *numbers);
      if (graph::is<graph::PRelu>(op) && main_is_first()) return epilogue.leak(x, *numbers);
    }
    return combine_with_operand(draft, x, read(constant, draft.frame));
  }

  Formula combine_with_operand(Draft& draft, const Formula& x, const Read& other) {
    const Formula loaded = drafts_.load(draft, other.stored.value, other.view);
    return combine(draft.epilogue, x, decoded(draft, loaded, other.stored));
  }

  Formula combine(EpilogueBuilder& epilogue, const Formula& main, const Formula& other) const {
    const graph::Op& op = node_.op;
    if (graph::is<graph::Add>(op)) return epilogue.add(main, other);
    if (graph::is<graph::Mul>(op)) return epilogue.multiply(main, other);
    const Formula& first = main_is_first() ? main : other;
    const Formula& second = main_is_first() ? other : main;
    if (graph::is<graph::Sub>(op)) return epilogue.add(first, epilogue.affine(second, {-1}, {0}));
    if (graph::is<graph::Div>(op)) return epilogue.divide(first, second);
    // A PRelu whose slopes are not one constant per channel.
    const Formula negative = epilogue.multiply(epilogue.clamp(first, -HUGE_VAL, 0), second);
    return epilogue.add(epilogue.clamp(first, 0, HUGE_VAL), negative);
  }

  bool main_is_first() const { return main_ == node_.inputs.front(); }

  void define(Draft& draft, const Formula& result) {
    ++draft.fused_nodes;
    drafts_.define(graph_.output(id_), draft, result);
  }

  const graph::Graph& graph_;
  NodeId id_;
  const graph::Node& node_;
  const Shape& shape_;
  Drafts& drafts_;
  ValueId main_;                  ///< The input that is computed last.
  std::optional<ValueId> other_;  ///< The other side of a binary operator.
};

}  // namespace

void lower_elementwise(const graph::Graph& graph, NodeId node, Drafts& drafts,
                       const Options& options, graph::Remarks& remarks) {
  Elementwise lowering(graph, node, drafts);
  if (!lowering.host()) {
    lowering.start_layer();
  } else if (std::optional<graph::Remark> obstacle = lowering.obstacle(options)) {
    remarks.missed(std::move(*obstacle));
    lowering.start_layer();
  } else {
    lowering.join();
  }
}

Formula add_constant(const graph::Graph& graph, Drafts& drafts, Draft& draft, const Formula& x,
                     const Shape& shape, ValueId constant, double factor) {
  if (std::optional<Channelwise> bias = as_channelwise(graph, constant, shape, draft.frame)) {
    for (double& number : *bias) number *= factor;
    return draft.epilogue.affine(x, {1}, *bias);
  }
  const Formula loaded =
      drafts.load(draft, constant, drafts.read_broadcast(constant, shape, draft.frame));
  return draft.epilogue.add(x, draft.epilogue.affine(loaded, {factor}, {0}));
}

}  // namespace qfuse::plan
