#include "check/check.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <span>

#include "check/bounds.h"
#include "check/layer_runner.h"
#include "check/reference.h"
#include "check/sums.h"
#include "core/interrupt.h"
#include "plan/ir/conversion.h"
#include "plan/ir/overlap.h"

namespace qfuse::check {
namespace {

using plan::Layer;
using plan::Stage;
using plan::View;

class Checker {
 public:
  Checker(const graph::Graph& imported, const plan::Program& program, plan::Backend& backend,
          const graph::Tensors& inputs)
      : plan_(program.plan()),
        backend_(backend),
        inputs_(inputs),
        reference_(imported, plan_, inputs),
        runner_(program, backend, inputs) {
    for (const Layer& layer : plan_.layers)
      for (const View& output : layer.outputs()) last_offsets_[output.buffer] = output.offset;
  }

  /// Call it for every layer, in order.
  LayerCheck check(std::size_t index) {
    const Layer& layer = plan_.layers[index];
    return {layer.name,
            spreads_roundings(layer) ? judge_by_stages(index) : judge_layer(runner_, index, layer)};
  }

 private:
  /// Whether a stage gives the graph's own values, because it only converts an input of the model.
  bool is_exact(const Stage& stage, const Stage& reader) const {
    const auto* conv = reader.as<plan::Convolution>();
    return conv && plan_.buffers[stage.input.buffer].role == plan::Buffer::Role::input &&
           plan::as_conversion(stage, *conv);
  }

  /// Whether a product reads what the layer itself has rounded. It spreads one flipped code over
  /// many elements, so no bound against the graph is both safe and sharp.
  bool spreads_roundings(const Layer& layer) const {
    return std::ranges::any_of(layer.stages, [&](const Stage& stage) {
      const Stage* source = layer.source_of(stage);
      const bool multiplies = stage.as<plan::Convolution>() || stage.as<plan::MatrixProduct>();
      return multiplies && source && !is_exact(*source, stage);
    });
  }

  /// Against the graph.
  std::vector<OutputCheck> judge_layer(LayerRunner& runner, std::size_t index, const Layer& layer) {
    const std::vector<std::vector<Bounds>> bounds = supply_stages(runner, layer);
    for (const View& output : layer.outputs())
      runner.poison(layer, output, reference_.find(output));
    runner.run(index);
    std::vector<OutputCheck> results;
    for (std::size_t i = 0; i < layer.stages.size(); ++i) {
      const Stage& stage = layer.stages[i];
      const std::size_t first = layer.source_of(stage) ? 0 : i;
      const auto stages = std::span(layer.stages).subspan(first, i + 1 - first);
      for (std::size_t output = 0; output < stage.outputs.size(); ++output)
        if (auto result = judge_output(runner, stages, stage.outputs[output], bounds[i][output]))
          results.push_back(*std::move(result));
    }
    return results;
  }

  /// Supplies what a layer reads, and returns the bounds of each stage's outputs.
  std::vector<std::vector<Bounds>> supply_stages(LayerRunner& runner, const Layer& layer) {
    std::vector<std::vector<Bounds>> bounds;
    for (const Stage& stage : layer.stages) {
      const auto bounds_of = [&](const View& view) {
        const Stage* source = layer.producer_of(view, stage);
        if (!source) return supply(runner, view);
        const auto output = std::max<std::int64_t>(plan::index_among(source->outputs, view), 0);
        const Bounds& inner = bounds[source - layer.stages.data()][output];
        return is_exact(*source, stage) ? Bounds{inner.precision} : inner;
      };
      Bounds input = bounds_of(stage.input);
      input.precision = std::max(input.precision, reference_.precision_inside(stage));
      std::vector<Bounds> operands;
      std::ranges::transform(stage.operands, std::back_inserter(operands), bounds_of);
      bounds.push_back(output_bounds(stage, input, operands));
    }
    return bounds;
  }

  /// Of the last of `stages`. Nothing if it is not stored, or is left to be judged with its reader.
  std::optional<OutputCheck> judge_output(LayerRunner& runner, std::span<const Stage> stages,
                                          const View& output, const Bounds& bounds) {
    if (!output.is_stored) return std::nullopt;
    const std::optional<Tensor> expected = reference_.find(output);
    if (!expected) {
      carried_[output.buffer] = bounds;
      return std::nullopt;
    }
    const bool holds_sums = stages.back().as<plan::PartialSums>() != nullptr;
    const Tensor stored = runner.read(output);
    const std::vector<bool> ties = reference_.ties(stages, output);
    OutputCheck result = judge(holds_sums ? codes_with_sums(*expected, stored, ties) : stored,
                               *expected, bounds, ties);
    result.value = reference_.imported_name(output.value);
    // Its readers get the reference's elements from here, so a wrong view of them shows too.
    runner.write(output, holds_sums ? sums_of(*expected, stored.shape()) : *expected);
    check_port(runner, output, bounds, result);
    return result;
  }

  /// Judges each stage against the graph, and the whole against the stages.
  std::vector<OutputCheck> judge_by_stages(std::size_t index) {
    const Layer& layer = plan_.layers[index];
    supply(runner_, layer.input());
    for (const View& operand : layer.operands()) supply(runner_, operand);

    // No back end runs sums alone, so the codes that they add up stand for them.
    const Stage& last = layer.stages.back();
    const bool has_sums = last.as<plan::PartialSums>() != nullptr;
    const auto stages = std::span(layer.stages).first(layer.stages.size() - (has_sums ? 1 : 0));
    plan::Plan split = plan_;
    split.layers = plan::apart(stages);
    const std::shared_ptr<const plan::Program> program = backend_.compile(std::move(split));
    LayerRunner apart(*program, backend_, inputs_);
    for (const plan::Port& port : plan_.outputs) apart.copy(port.buffer, runner_);

    std::vector<OutputCheck> results;
    for (std::size_t i = 0; i < stages.size(); ++i) {
      feed(apart, layer, stages[i]);
      std::ranges::move(judge_layer(apart, i, stages[i]), std::back_inserter(results));
    }

    std::vector<Tensor> expected;
    for (std::size_t i = 0; i < stages.size(); ++i) {
      feed(apart, layer, stages[i]);
      apart.run(i);
      for (const View& output : stages[i].outputs)
        if (output.is_stored) expected.push_back(apart.read(output));
    }
    if (has_sums) expected.push_back(apart.read(last.input));
    const std::vector<View> outputs = layer.outputs();
    for (std::size_t i = 0; i < outputs.size(); ++i)
      runner_.poison(layer, outputs[i], expected.at(i));
    runner_.run(index);

    const std::vector<Bounds> bounds = bounds_against_stages(layer);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const View& output = outputs[i];
      const bool is_part = plan::gives_parts(last) && plan::index_among(last.outputs, output) >= 0;
      // What a part of the moments covers may differ between the two, so their reader judges them.
      if (is_part && !has_sums) continue;
      const Tensor stored = runner_.read(output);
      results.push_back(judge(is_part ? codes_with_sums(expected[i], stored, {}) : stored,
                              expected[i], bounds[i], {}));
      results.back().value = reference_.imported_name(output.value) + ", fused against apart";
      const Tensor wanted = reference_.find(output).value_or(expected[i]);
      runner_.write(output, is_part ? sums_of(wanted, stored.shape()) : wanted);
    }
    return results;
  }

  /// Gives a stage of `layer` what it reads from outside, just before it runs: until then, the
  /// arena may use that memory for something else.
  void feed(LayerRunner& apart, const Layer& layer, const Stage& stage) const {
    const auto copy = [&](const View& view) {
      if (plan_.buffers[view.buffer].role != plan::Buffer::Role::constant &&
          !layer.producer_of(view, stage))
        apart.write(view, runner_.read(view));
    };
    copy(stage.input);
    std::ranges::for_each(stage.operands, copy);
  }

  /// A model's output has no reader to show that a view of it, or of a part of it, is wrong.
  void check_port(const LayerRunner& runner, const View& output, const Bounds& bounds,
                  OutputCheck& result) const {
    const auto port = std::ranges::find(plan_.outputs, output.buffer, &plan::Port::buffer);
    if (port == plan_.outputs.end() || port->name == output.value ||
        last_offsets_.at(output.buffer) != output.offset || carried_.contains(output.buffer))
      return;
    result.value = port->name;
    // Where a rewrite made the parts, their references round otherwise than that of the whole.
    const Tensor& whole = reference_.output(*port);
    if (result.fault.empty() &&
        !judge(runner.read(*port, whole.shape()), whole, bounds, {}).fault.empty())
      result.fault = "its elements are stored in the wrong order";
  }

  /// The bounds of what a view holds, which are tight unless a rewrite made the value.
  Bounds supply(LayerRunner& runner, const View& view) {
    const auto carried = carried_.find(view.buffer);
    if (carried == carried_.end()) return {};
    const std::optional<Tensor> elements = reference_.find(view);
    if (!elements) return carried->second;
    runner.write(view, *elements);
    return {};
  }

  const plan::Plan& plan_;
  plan::Backend& backend_;
  const graph::Tensors& inputs_;
  Reference reference_;
  LayerRunner runner_;
  std::map<plan::BufferId, std::int64_t> last_offsets_;  ///< Of the store that completes each.
  std::map<plan::BufferId, Bounds> carried_;  ///< Buffers that keep what their layer wrote.
};

}  // namespace

bool LayerCheck::passed() const {
  return std::ranges::all_of(outputs,
                             [](const OutputCheck& output) { return output.fault.empty(); });
}

const LayerCheck* CheckReport::first_failure() const {
  const auto found = std::ranges::find(layers, false, &LayerCheck::passed);
  return found == layers.end() ? nullptr : &*found;
}

CheckReport compare(const graph::Graph& imported, const plan::Program& program,
                    plan::Backend& backend, const graph::Tensors& inputs) {
  Checker checker(imported, program, backend, inputs);
  CheckReport report;
  for (std::size_t layer = 0; layer < program.plan().layers.size(); ++layer) {
    poll_interrupt();
    report.layers.push_back(checker.check(layer));
  }
  return report;
}

}  // namespace qfuse::check
