#include "plan/lower/elementwise.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <vector>

#include "core/error.h"
#include "plan/lower/activations.h"
#include "plan/lower/frame.h"
#include "plan/lower/functions.h"
#include "plan/lower/integers.h"
#include "plan/lower/parameters.h"

namespace qfuse::plan {
namespace {

using graph::NodeId;
using graph::ValueId;

// They bound a kernel's size and arguments, and are far above what one block of a network needs.
constexpr std::size_t kMostFusedNodes = 32;
constexpr std::size_t kMostOperands = 4;

/// Lowers one node.
class Elementwise {
 public:
  Elementwise(const graph::Graph& graph, NodeId id, Drafts& drafts, Placer& placer)
      : graph_(graph),
        id_(id),
        node_(graph.node(id)),
        shape_(graph.shape(graph.output(id))),
        drafts_(drafts),
        placer_(placer),
        sides_(has_several_sides(node_.op) ? node_.inputs : std::vector{node_.inputs.front()}),
        main_(std::ranges::max(sides_, {}, [&](ValueId side) { return precedence(side); })) {}

  /// The layer that it could join.
  Draft* host() const { return drafts_.home(main_); }

  std::optional<graph::Remark> obstacle(const Options& options) const {
    const Draft& draft = *host();
    const auto because = [&](std::string_view reason, std::string remedy) {
      return graph::Remark{{node_.name},
                           formatted("{} is not fused into '{}': {}", graph_.describe(id_),
                                     draft.stage.name, reason),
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
    for (const ValueId side : sides_)
      if (side != main_ && !broadcast_strides(graph_.shape(side), shape_, draft.frame))
        return because(formatted("'{}' is broadcast along a part of one of that layer's axes",
                                 graph_.name(side)),
                       "apply it before the reshape, or give it the full shape");
    if (const Operation& host = draft.stage.operation;
        has_no_epilogue(host) && !draft.stage.as<Integers>())
      return because("that layer only stores its results", "none");
    if (long_integers_forbid(draft.stage.operation))
      return because("arithmetic on 32- and 64-bit integers takes layers of its own",
                     "compute in floats or 8-bit integers where the numbers allow");
    // A Dequantize costs nothing here: most of its readers take the codes instead.
    const std::size_t loads =
        std::ranges::count_if(sides_, [&](ValueId side) { return drafts_.home(side) != &draft; });
    const std::size_t keys_and_values =
        draft.stage.as<Attention>() || draft.stage.as<LinearAttention>() ? 2 : 0;
    const bool is_full =
        draft.fused_nodes >= kMostFusedNodes ||
        (loads > 0 && draft.stage.operands.size() + loads > kMostOperands + keys_and_values);
    if (is_full && !graph::is<graph::Dequantize>(node_.op))
      return because(formatted("a layer takes at most {} nodes and {} further inputs",
                               kMostFusedNodes, kMostOperands),
                     "none; the rest of the chain is fused in a layer of its own");
    return std::nullopt;
  }

  void join() {
    Draft& draft = *host();
    const Formula x = drafts_.formula(main_);
    const Reads reads = read_others(draft.frame, &draft);
    if (std::ranges::any_of(reads,
                            [&](const auto& read) { return graph_.is_run_time(read.first); }))
      draft.stage.name += " + " + node_.name;
    define(draft, apply(draft, x, reads));
  }

  void start_layer() {
    const std::optional<std::size_t> axis = parameter_axis();
    const Axes frame = axis ? frame_along(shape_, *axis) : frame_of(shape_);
    // The sides that are broadcast become the operands.
    for (const ValueId side : sides_)
      if (graph_.is_run_time(side) &&
          element_count(graph_.shape(side)) > element_count(graph_.shape(main_)))
        main_ = side;
    // Reading may add layers, which must come before this one.
    const Read main = read(main_, frame);
    const Reads reads = read_others(frame, nullptr);
    Draft& draft = drafts_.open({.name = node_.name, .operation = Pointwise{}, .input = main.view},
                                main.stored.value, frame);
    define(draft, apply(draft, decoded(draft, draft.epilogue.source(), main.stored), reads));
  }

 private:
  struct Read {
    Stored stored;
    View view;
  };
  using Reads = std::map<ValueId, Read>;

  /// Registers cannot hold every long integer, and convolutions neither load nor store any.
  bool long_integers_forbid(const Operation& host) const {
    const auto is_long = [&](ValueId value) { return is_long_integer(graph_.type(value)); };
    if (std::holds_alternative<Convolution>(host))
      return is_long(graph_.output(id_)) || std::ranges::any_of(sides_, is_long);
    return std::holds_alternative<Integers>(host) ||
           (is_long(main_) && !holds_indices(graph_, main_));
  }

  /// An operator goes where the side with the highest precedence is computed.
  std::tuple<bool, std::size_t, std::int64_t> precedence(ValueId side) const {
    const Draft* home = drafts_.home(side);
    return {graph_.is_run_time(side), home ? home->position + 1 : 0,
            element_count(graph_.shape(side))};
  }

  /// Empty if it cannot be disabled.
  std::string_view fusion_name() const {
    if (graph::is<graph::BatchNorm>(node_.op)) return fusion::kBatchNorm;
    if (graph::is_unary(node_.op) || graph::is<graph::PRelu, graph::Math>(node_.op))
      return fusion::kActivation;
    if (has_several_sides(node_.op)) return fusion::kAdd;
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
    return {stored, placer_.read_broadcast(stored.value, shape_, frame)};
  }

  /// The sides that come from memory, but for constants that can be read without adding a layer.
  Reads read_others(const Axes& frame, const Draft* host) {
    Reads reads;
    for (const ValueId side : sides_) {
      const bool is_at_hand =
          graph_.is_run_time(side)
              ? side == main_ || (host && drafts_.home(side) == host)
              : broadcast_strides(graph_.shape(side), shape_, frame).has_value();
      if (!is_at_hand) reads.emplace(side, read(side, frame));
    }
    return reads;
  }

  static Formula decoded(Draft& draft, const Formula& loaded, const Stored& stored) {
    return stored.quantization ? draft.epilogue.dequantize(loaded, *stored.quantization) : loaded;
  }

  Formula load(Draft& draft, const Read& read) {
    return decoded(draft, drafts_.load(draft, read.stored.value, read.view), read.stored);
  }

  /// `x` is the main side's.
  Formula formula_of(ValueId side, Draft& draft, const Formula& x, const Reads& reads) {
    if (side == main_) return x;
    if (reads.contains(side)) return load(draft, reads.at(side));
    if (graph_.is_run_time(side)) return drafts_.formula(side);
    const auto numbers = as_channelwise(graph_, side, shape_, draft.frame);
    return numbers ? draft.epilogue.constant(*numbers) : load(draft, read(side, draft.frame));
  }

  Formula apply(Draft& draft, const Formula& x, const Reads& reads) {
    EpilogueBuilder& epilogue = draft.epilogue;
    const graph::Op& op = node_.op;
    if (graph::is_binary(op)) {
      const ValueId other = main_is_first() ? sides_.back() : sides_.front();
      if (const DType type = graph_.type(main_); is_integer_code(type))
        return wrapped(epilogue, x, formula_of(other, draft, x, reads), type);
      if (!graph_.is_run_time(other) && reads.empty()) return apply_constant(draft, x, other);
      return combine(epilogue, x, formula_of(other, draft, x, reads));
    }
    if (graph::is<graph::Math, graph::Combine, graph::Where, graph::Cast>(op)) {
      std::vector<Formula> sides;
      for (const ValueId side : sides_) sides.push_back(formula_of(side, draft, x, reads));
      return apply_function(graph_, id_, sides, epilogue);
    }
    if (graph::is<graph::Expand>(op)) return x;
    if (graph::is_unary(op)) return apply_activation(graph_, id_, x, epilogue);
    if (graph::is<graph::Quantize>(op))
      return epilogue.quantize(x, simplest_quantization(graph_, id_));
    if (graph::is<graph::Dequantize>(op))
      return epilogue.dequantize(x, simplest_quantization(graph_, id_));
    if (graph::is<graph::BatchNorm>(op)) {
      const auto [scale, bias] = batch_norm_of(graph_, id_);
      return epilogue.affine(x, scale, bias);
    }
    bug(formatted("{} cannot be lowered", graph_.describe(id_)));
  }

  /// A constant that is one number per channel needs no operand.
  Formula apply_constant(Draft& draft, const Formula& x, ValueId constant) {
    EpilogueBuilder& epilogue = draft.epilogue;
    const graph::Op& op = node_.op;
    if (graph::is<graph::Add>(op))
      return add_constant(graph_, drafts_, placer_, draft, x, shape_, constant, 1);
    if (graph::is<graph::Sub>(op)) {
      const double sign = main_is_first() ? 1 : -1;
      return add_constant(graph_, drafts_, placer_, draft, epilogue.affine(x, {sign}, {0}), shape_,
                          constant, -sign);
    }
    if (const auto numbers = as_channelwise(graph_, constant, shape_, draft.frame)) {
      if (graph::is<graph::Mul>(op) &&
          std::ranges::all_of(*numbers, [](double n) { return std::isfinite(n); }))
        return epilogue.affine(x, *numbers, {0});
      if (graph::is<graph::Div>(op) && main_is_first() && std::ranges::all_of(*numbers, is_tame))
        return epilogue.divide(x, *numbers);
      if (graph::is<graph::PRelu>(op) && main_is_first()) return epilogue.leak(x, *numbers);
    }
    return combine(epilogue, x, load(draft, read(constant, draft.frame)));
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

  /// Arithmetic on 8-bit integers, whose sums and products FP32 holds exactly.
  Formula wrapped(EpilogueBuilder& epilogue, const Formula& main, const Formula& other,
                  DType type) const {
    return epilogue.to_integer(combine(epilogue, main, other), type);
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
  Placer& placer_;
  std::vector<ValueId> sides_;  ///< The inputs that are no parameters.
  ValueId main_;                ///< The side that is computed last.
};

}  // namespace

void lower_elementwise(const graph::Graph& graph, NodeId node, Drafts& drafts, Placer& placer,
                       const Options& options, graph::Remarks& remarks) {
  if (lower_integers(graph, node, drafts, placer)) return;
  Elementwise lowering(graph, node, drafts, placer);
  if (!lowering.host()) {
    lowering.start_layer();
  } else if (std::optional<graph::Remark> obstacle = lowering.obstacle(options)) {
    remarks.missed(std::move(*obstacle));
    lowering.start_layer();
  } else {
    lowering.join();
  }
}

Formula add_constant(const graph::Graph& graph, Drafts& drafts, Placer& placer, Draft& draft,
                     const Formula& x, const Shape& shape, ValueId constant, double factor) {
  if (std::optional<Channelwise> bias = as_channelwise(graph, constant, shape, draft.frame)) {
    for (double& number : *bias) number *= factor;
    return draft.epilogue.affine(x, {1}, *bias);
  }
  const Formula loaded =
      drafts.load(draft, constant, placer.read_broadcast(constant, shape, draft.frame));
  return draft.epilogue.add(x, draft.epilogue.affine(loaded, {factor}, {0}));
}

}  // namespace qfuse::plan
