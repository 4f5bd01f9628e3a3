#include "quantize/equalize/apply_gains.h"

#include <algorithm>
#include <utility>

#include "core/elements.h"
#include "graph/interpreter.h"
#include "quantize/weights/layout.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

class GainWriter {
 public:
  GainWriter(const Graph& graph, const ChannelMap& map, const std::vector<double>& gains)
      : source_(graph), map_(map), gains_(gains), copier_(graph) {}

  Derived run() && {
    for (const NodeId node : source_.nodes()) copies_[source_.output(node)] = add(node);
    return std::move(copier_).finish(std::move(copies_));
  }

 private:
  using Gains = std::vector<double>;  ///< Empty if all are 1.

  Gains gains_of(ValueId value) const {
    Gains own;
    for (const std::size_t channel : map_.channels(value)) own.push_back(gains_[channel]);
    return std::ranges::count(own, 1.0) == std::ssize(own) ? Gains{} : own;
  }

  static Gains divided(Gains dividend, const Gains& divisor) {
    if (dividend.empty()) dividend.assign(divisor.size(), 1);
    for (std::size_t i = 0; i < divisor.size(); ++i) dividend[i] /= divisor[i];
    return dividend;
  }

  /// The copy of `value`, times `gains`.
  ValueId scaled(ValueId value, const Gains& gains, ChannelAxis axis) {
    if (gains.empty()) return copier_.copy_of(value, copies_);
    const std::string& name = source_.name(value);
    const Tensor factors = along_axis(source_.type(value), gains, *axis);
    if (const Tensor* constant = source_.constant(value))
      return copier_.add_constant(name + "_scaled", evaluate(Mul{}, {*constant, factors}));
    return copier_.add_node(
        name + "_gain", Mul{},
        {copier_.copy_of(value, copies_), copier_.add_constant(name + "_gains", factors)});
  }

  ValueId scaled_weights(NodeId layer, const Gains& input, const Gains& output) {
    const ValueId value = source_.input(layer, 1);
    if (input.empty() && output.empty()) return copier_.copy_of(value, copies_);
    const WeightLayout layout(source_, layer);
    std::vector<float> weights = to_floats(*source_.constant(value));
    layout.for_each_pair([&](std::int64_t filter, std::int64_t channel, std::int64_t start) {
      const double factor =
          (output.empty() ? 1 : output[filter]) / (input.empty() ? 1 : input[channel]);
      for (std::int64_t i = start; i < start + layout.taps; ++i)
        weights[i] = static_cast<float>(weights[i] * factor);
    });
    return copier_.add_constant(source_.name(value) + "_scaled",
                                from_floats(source_.type(value), source_.shape(value), weights));
  }

  ValueId add(NodeId id) {
    const Node& node = source_.node(id);
    const ValueId result = source_.output(id);
    const GainRole role = map_.role(id);
    const Gains own = gains_of(result);
    // A bias, and a norm's gamma and beta, have the channels along their last axis.
    const std::size_t parameters_end =
        role == GainRole::absorbs || is<BatchNorm, Normalize>(node.op) ? 3 : 0;
    Gains afterwards = role == GainRole::carries || parameters_end > 0 ? Gains{} : own;

    std::vector<ValueId> inputs;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      const bool is_run_time = source_.is_run_time(input) && source_.is_run_time(result);
      if (role == GainRole::absorbs && i == 1)
        inputs.push_back(scaled_weights(id, gains_of(node.inputs[0]), own));
      else if (i > 0 && i < parameters_end)
        inputs.push_back(scaled(input, own, -1));
      else if (role == GainRole::carries && is<Add, Sub>(node.op) && !is_run_time)
        inputs.push_back(scaled(input, own, map_.axis(result)));
      else if (role == GainRole::stops && is_run_time)
        inputs.push_back(scaled(input, divided({}, gains_of(input)), map_.axis(input)));
      else
        inputs.push_back(copier_.copy_of(input, copies_));
      if (role == GainRole::scales) afterwards = divided(afterwards, gains_of(input));
    }

    const std::string& original = source_.name(result);
    const std::string name = own.empty() ? original : copier_.new_name(original + "_scaled");
    if (afterwards.empty()) return copier_.add_like(id, node.op, inputs, name);
    const ValueId before =
        copier_.add_like(id, node.op, inputs,
                         afterwards == own ? original : copier_.new_name(original + "_unscaled"));
    const Tensor factors = along_axis(source_.type(result), afterwards, *map_.axis(result));
    return copier_.add_node(node.name + "_gain", Mul{},
                            {before, copier_.add_constant(original + "_gains", factors)}, name);
  }

  const Graph& source_;
  const ChannelMap& map_;
  const std::vector<double>& gains_;
  Copier copier_;
  Copies copies_;
};

}  // namespace

Derived apply_gains(const Graph& graph, const ChannelMap& map, const std::vector<double>& gains) {
  return GainWriter(graph, map, gains).run();
}

}  // namespace qfuse::quantizer
