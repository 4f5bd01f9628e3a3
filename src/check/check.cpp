#include "check/check.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>

#include "check/bounds.h"
#include "check/sums.h"
#include "core/elements.h"
#include "core/float8.h"
#include "core/interrupt.h"
#include "graph/infer.h"
#include "plan/ir/branches.h"
#include "plan/ir/overlap.h"
#include "plan/ir/transfer.h"
#include "plan/ir/walk.h"

namespace qfuse::check {
namespace {

using graph::NodeId;
using plan::Layer;
using plan::View;

/// Whether back ends reach its result by other operations than the graph's, even from exact inputs.
bool is_reassociated(const graph::Op& op) {
  if (graph::is<graph::Reduce, graph::Softmax, graph::Normalize, graph::MatrixProduct, graph::Math,
                graph::Combine>(op))
    return true;
  return (graph::is_unary(op) || graph::is_binary(op)) &&
         !graph::is<graph::Relu, graph::Clip, graph::Add, graph::Sub>(op);
}

/// The batch size may differ from the plan's, which `shape` has.
Tensor in_shape(const Tensor& elements, Shape shape) {
  if (elements.size() != element_count(shape))
    shape.front() = elements.size() / (element_count(shape) / shape.front());
  return elements.reshaped(shape);
}

Tensor rearranged(const Tensor& source, const graph::Origin& origin) {
  return graph::evaluate(graph::Transpose{origin.permutation}, {in_shape(source, origin.shape)});
}

/// What the literal graph says about a plan's layers.
class Reference {
 public:
  Reference(const graph::Graph& imported, const plan::Plan& plan, const graph::Tensors& inputs)
      : graph_(imported), origins_(plan.origins), derivations_(plan.derivations) {
    for (const NodeId node : imported.nodes()) nodes_.emplace(imported.node(node).name, node);

    std::set<std::string> wanted;
    for (const plan::Port& port : plan.outputs) wanted.insert(port.name);
    const auto want = [&](const Layer& layer) {
      for_each_view(layer, [&](const View& view) { add_with_sources(view.value, wanted); });
      for (const NodeId node : quantizations_near_ties(layer))
        wanted.insert(
            {imported.name(imported.input(node, 0)), imported.name(imported.input(node, 1))});
    };
    for (const Layer& layer : plan.layers)
      std::ranges::for_each(layer.parts.empty() ? std::span(&layer, 1) : layer.parts, want);
    std::vector<std::string> literal;
    std::ranges::copy_if(wanted, std::back_inserter(literal), [&](const std::string& name) {
      return imported.find_value(name).has_value();
    });
    values_ = graph::interpret(imported, inputs, literal);
    for (const std::string& name : wanted) derive(name);
  }

  /// Of the value that has the same elements, perhaps in another order.
  const std::string& imported_name(const std::string& name) const {
    const auto origin = origins_.find(name);
    return origin == origins_.end() ? name : imported_name(origin->second.source);
  }

  const Tensor& output(const plan::Port& port) const { return values_.at(port.name); }

  /// Nothing for a value that a rewrite made, if nothing says how.
  std::optional<Tensor> find(const View& view) const {
    const auto found = values_.find(view.value);
    if (found == values_.end()) return std::nullopt;
    return plan::shown_by(view, found->second);
  }

  /// The coarsest that the graph itself rounds to inside the layer.
  Precision precision_inside(const Layer& layer) const {
    Precision coarsest = Precision::single;
    for (const NodeId node : nodes_of(layer))
      coarsest = std::max(coarsest, precision_of(graph_.type(graph_.output(node))));
    return coarsest;
  }

  /// The mean of an even number of codes often lies exactly between two codes. So may a
  /// function of codes, for all elements with one code: the sigmoid of 0 is 127.5 / 255. The
  /// graph's own rounding errors pick one there, and both are right. A tie that is stored as a half
  /// on its way to the Q also falls to either side.
  std::vector<bool> ties(const Layer& layer, const View& output) const {
    std::vector<bool> marks;
    const auto mark = [&](const Tensor& quantized, const Tensor& scales, DType type) {
      if (quantized.size() != values_.at(output.value).size() || scales.size() != 1) return;
      const std::vector<float> reals = to_floats(plan::shown_by(output, quantized));
      const float scale = to_floats(scales).front();
      marks.resize(reals.size());
      for (std::size_t i = 0; i < reals.size(); ++i)
        if (is_near_tie(double{reals[i]} / scale, type)) marks[i] = true;
    };
    const std::vector<NodeId> nodes = quantizations_near_ties(layer);
    for (const NodeId node : nodes)
      mark(as_computed(graph_.name(graph_.output(node)),
                       values_.at(graph_.name(graph_.input(node, 0)))),
           values_.at(graph_.name(graph_.input(node, 1))), graph_.type(graph_.output(node)));
    // The graph has a Quantize that was moved only for another tensor.
    if (const auto moved = derivations_.find(output.value);
        !nodes.empty() && moved != derivations_.end() &&
        graph::is<graph::Quantize>(moved->second.op))
      if (const auto inputs = inputs_of(moved->second))
        mark(inputs->at(0), inputs->at(1), output.type);
    return marks;
  }

 private:
  static constexpr double kTieWidth = 255 * 2 * std::numeric_limits<float>::epsilon();

  static bool is_near_tie(double quotient, DType type) {
    if (is_float8(type)) quotient /= float8_step(type, static_cast<float>(std::abs(quotient)));
    return std::abs(quotient - std::floor(quotient) - 0.5) < kTieWidth;
  }

  /// The values from which one that a rewrite made can be computed.
  std::vector<std::string> sources_of(const std::string& name) const {
    std::vector<std::string> sources;
    if (const auto origin = origins_.find(name); origin != origins_.end())
      sources.push_back(origin->second.source);
    if (const auto made = derivations_.find(name); made != derivations_.end())
      for (const plan::Derivation::Input& input : made->second.inputs)
        sources.push_back(input.value);
    return sources;
  }

  void add_with_sources(const std::string& name, std::set<std::string>& names) const {
    if (name.empty() || !names.insert(name).second) return;
    for (const std::string& source : sources_of(name)) add_with_sources(source, names);
  }

  std::optional<std::vector<Tensor>> inputs_of(const plan::Derivation& derivation) const {
    std::vector<Tensor> inputs;
    for (const auto& [value, shape, constant] : derivation.inputs) {
      if (!value.empty() && !values_.contains(value)) return std::nullopt;
      inputs.push_back(value.empty() ? constant : in_shape(values_.at(value), shape));
    }
    return inputs;
  }

  void derive(const std::string& name) {
    if (values_.contains(name) || !attempted_.insert(name).second) return;
    for (const std::string& source : sources_of(name)) derive(source);
    if (const auto origin = origins_.find(name);
        origin != origins_.end() && values_.contains(origin->second.source))
      values_.emplace(name, rearranged(values_.at(origin->second.source), origin->second));
    else if (const auto made = derivations_.find(name); made != derivations_.end())
      if (const auto inputs = inputs_of(made->second))
        values_.emplace(name, graph::evaluate(made->second.op, *inputs));
  }

  /// `elements`, which lie like those of the value `name`, in the order in which a layer has that.
  Tensor as_computed(const std::string& name, const Tensor& elements) const {
    for (const auto& [derived, origin] : origins_)
      if (origin.source == name) return as_computed(derived, rearranged(elements, origin));
    return elements;
  }

  std::vector<NodeId> nodes_of(const Layer& layer) const {
    std::vector<NodeId> nodes;
    for (const std::string& name : layer.nodes)
      for (auto [entry, end] = nodes_.equal_range(name); entry != end; ++entry)
        nodes.push_back(entry->second);
    return nodes;
  }

  /// Whether it reads as halves what the graph has in FP32.
  bool reads_rounded_values(const Layer& layer) const {
    const auto is_rounded = [&](const View& view) {
      const std::optional<graph::ValueId> value = graph_.find_value(imported_name(view.value));
      return is_half(view.type) && value && graph_.type(*value) == DType::f32;
    };
    return is_rounded(layer.input) || std::ranges::any_of(layer.operands, is_rounded);
  }

  std::vector<NodeId> quantizations_near_ties(const Layer& layer) const {
    const auto* pooling = std::get_if<plan::Pooling>(&layer.operation);
    const auto* resampling = std::get_if<plan::Resampling>(&layer.operation);
    const bool averages = (pooling && pooling->kind == plan::Pooling::Kind::average) ||
                          (resampling && resampling->interpolates());
    std::vector<NodeId> nodes = nodes_of(layer);
    if (!averages && !reads_rounded_values(layer) &&
        std::ranges::none_of(nodes, [&](NodeId id) { return is_reassociated(graph_.node(id).op); }))
      return {};
    std::erase_if(nodes,
                  [&](NodeId id) { return !graph::is<graph::Quantize>(graph_.node(id).op); });
    return nodes;
  }

  const graph::Graph& graph_;
  const std::map<std::string, graph::Origin>& origins_;
  const std::map<std::string, plan::Derivation>& derivations_;
  std::set<std::string> attempted_;
  std::unordered_multimap<std::string, NodeId> nodes_;
  graph::Tensors values_;
};

/// What shows up an element that is never written: NaN, or a code far from the expected one.
Tensor poison_for(DType type, std::int64_t elements, const std::optional<Tensor>& expected) {
  if (graph::is_float(type) || is_float8(type))
    return from_floats(type, {elements},
                       std::vector(elements, std::numeric_limits<float>::quiet_NaN()));
  Tensor codes(type, {elements});
  if (expected) std::ranges::copy(expected->bytes(), codes.bytes().begin());
  for (std::byte& byte : codes.bytes()) byte ^= std::byte{0x80};
  return codes;
}

/// An executor whose buffers the host can read and write through views.
class Rig {
 public:
  Rig(const plan::Program& program, const plan::Backend& backend, const graph::Tensors& inputs)
      : plan_(program.plan()), backend_(backend) {
    bindings_.batch =
        plan_.batch_is_dynamic ? inputs.at(plan_.inputs.front().name).shape().front() : plan_.batch;
    executor_ = program.make_executor(bindings_.batch, nullptr);
    for (const plan::Port& port : plan_.inputs) {
      bindings_.inputs.push_back(allocate(port));
      backend.upload(address(port.buffer), inputs.at(port.name).bytes());
    }
    for (const plan::Port& port : plan_.outputs) bindings_.outputs.push_back(allocate(port));
  }

  void run(std::size_t layer) { executor_->enqueue_layer(layer, bindings_, backend_.stream()); }

  Tensor read(const View& view) const {
    return plan::gather(distinct_elements(view), download(view.buffer));
  }

  bool holds(const plan::Port& port, const Tensor& elements) const {
    const std::vector<std::byte> bytes = download(port.buffer);
    if (bytes.size() == elements.bytes().size()) return std::ranges::equal(bytes, elements.bytes());
    // Its last axis is padded.
    const std::int64_t run = elements.shape().back();
    const View runs =
        View::channels_last(0, port.type, {elements.size() / run, run}, port.shape.back());
    return std::ranges::equal(plan::gather(runs, bytes).bytes(), elements.bytes());
  }

  void write(const View& view, const Tensor& elements) {
    std::vector<std::byte> bytes = download(view.buffer);
    const Tensor converted = elements.type() == view.type
                                 ? elements
                                 : from_floats(view.type, elements.shape(), to_floats(elements));
    plan::scatter(converted, distinct_elements(view), bytes);
    backend_.upload(address(view.buffer), bytes);
  }

  /// Takes over a buffer from a rig whose plan has the same ones.
  void copy(plan::BufferId buffer, const Rig& from) {
    backend_.upload(address(buffer), from.download(buffer));
  }

  /// An output that overwrites an operand has that as its poison.
  void poison(const Layer& layer, const View& output, const std::optional<Tensor>& expected) {
    for (const View& operand : layer.operands)
      if (plan_.buffers[operand.buffer].role == plan::Buffer::Role::arena &&
          operand.buffer != output.buffer && address(operand.buffer) == address(output.buffer))
        return;
    const plan::Axes extent = distinct_elements(output).extent;
    const std::int64_t elements = extent.batch * extent.channels * plan::volume(extent.spatial);
    write(output, poison_for(output.type, elements, expected));
  }

 private:
  void* allocate(const plan::Port& port) {
    const std::int64_t bytes = std::max<std::int64_t>(plan_.bytes(port.buffer, bindings_.batch), 1);
    return (ports_[port.buffer] = backend_.allocate(bytes)).get();
  }

  void* address(plan::BufferId buffer) const {
    const auto port = ports_.find(buffer);
    return port == ports_.end() ? executor_->address(buffer) : port->second.get();
  }

  std::vector<std::byte> download(plan::BufferId buffer) const {
    std::vector<std::byte> bytes(plan_.bytes(buffer, bindings_.batch));
    backend_.download(bytes, address(buffer));
    return bytes;
  }

  /// At this run's batch size, and without the axes along which it is broadcast.
  View distinct_elements(View view) const {
    if (plan_.batch_is_dynamic) view.extent.batch = bindings_.batch;
    if (view.stride.batch == 0) view.extent.batch = 1;
    if (view.stride.channels == 0) view.extent.channels = 1;
    for (std::size_t axis = 0; axis < view.extent.spatial.size(); ++axis)
      if (view.stride.spatial[axis] == 0) view.extent.spatial[axis] = 1;
    return view;
  }

  const plan::Plan& plan_;
  const plan::Backend& backend_;
  std::map<plan::BufferId, plan::Memory> ports_;
  plan::Bindings bindings_;
  std::unique_ptr<plan::Executor> executor_;
};

class Checker {
 public:
  Checker(const graph::Graph& imported, const plan::Program& program, plan::Backend& backend,
          const graph::Tensors& inputs)
      : plan_(program.plan()),
        backend_(backend),
        inputs_(inputs),
        reference_(imported, plan_, inputs),
        rig_(program, backend, inputs) {
    for (const Layer& layer : plan_.layers)
      for (const View& output : layer.outputs) last_offsets_[output.buffer] = output.offset;
  }

  /// Call it for every layer, in order.
  LayerCheck check(std::size_t index) {
    const Layer& layer = plan_.layers[index];
    const bool has_inner_values = !layer.parts.empty() && !plan::is_parallel(layer);
    return {layer.name, has_inner_values ? judge_by_parts(index) : judge_layer(rig_, index, layer)};
  }

 private:
  /// Parallel convolutions run together, and each is judged as if it had run alone.
  std::vector<OutputCheck> judge_layer(Rig& rig, std::size_t index, const Layer& layer) {
    const std::span<const Layer> branches = plan::branches_of(layer);
    std::vector<std::vector<Bounds>> bounds;
    for (const Layer& branch : branches) bounds.push_back(prepare(rig, branch));
    rig.run(index);
    std::vector<OutputCheck> results;
    for (std::size_t i = 0; i < branches.size(); ++i)
      std::ranges::move(judge_outputs(rig, branches[i], bounds[i]), std::back_inserter(results));
    return results;
  }

  /// Supplies what a layer reads and poisons its outputs, whose bounds it returns.
  std::vector<Bounds> prepare(Rig& rig, const Layer& layer) {
    Bounds input = supply(rig, layer.input);
    input.precision = std::max(input.precision, reference_.precision_inside(layer));
    std::vector<Bounds> operands;
    for (const View& operand : layer.operands) operands.push_back(supply(rig, operand));
    for (const View& output : layer.outputs) rig.poison(layer, output, reference_.find(output));
    return output_bounds(layer, input, operands);
  }

  std::vector<OutputCheck> judge_outputs(Rig& rig, const Layer& layer,
                                         const std::vector<Bounds>& bounds) {
    std::vector<OutputCheck> results;
    for (std::size_t i = 0; i < layer.outputs.size(); ++i) {
      const View& output = layer.outputs[i];
      const std::optional<Tensor> expected = reference_.find(output);
      if (!expected) {
        carried_[output.buffer] = bounds[i];
        continue;
      }
      const bool holds_sums = plan::gathers_sums(layer) && &output == &layer.outputs.back();
      const Tensor stored = rig.read(output);
      const std::vector<bool> ties = reference_.ties(layer, output);
      results.push_back(judge(holds_sums ? codes_with_sums(*expected, stored, ties) : stored,
                              *expected, bounds[i], ties));
      results.back().value = reference_.imported_name(output.value);
      // Its readers get the reference's elements from here, so a wrong view of them shows too.
      rig.write(output, holds_sums ? sums_of(*expected, stored.shape()) : *expected);
      check_port(rig, output, results.back());
    }
    return results;
  }

  /// A product spreads one flipped code over many elements, so no bound against the graph is both
  /// safe and sharp. Each part is judged against the graph instead, and the whole against the
  /// parts.
  std::vector<OutputCheck> judge_by_parts(std::size_t index) {
    const Layer& layer = plan_.layers[index];
    supply(rig_, layer.input);
    for (const View& operand : layer.operands) supply(rig_, operand);

    plan::Plan split = plan_;
    split.layers = layer.parts;
    const std::shared_ptr<const plan::Program> program = backend_.compile(std::move(split));
    Rig apart(*program, backend_, inputs_);
    for (const plan::Port& port : plan_.outputs) apart.copy(port.buffer, rig_);

    std::vector<OutputCheck> results;
    for (std::size_t part = 0; part < layer.parts.size(); ++part) {
      feed(apart, layer, part);
      std::ranges::move(judge_layer(apart, part, layer.parts[part]), std::back_inserter(results));
    }

    std::vector<Tensor> expected;
    for (std::size_t part = 0; part < layer.parts.size(); ++part) {
      feed(apart, layer, part);
      apart.run(part);
      for (const View& output : layer.parts[part].outputs)
        if (plan::index_among(layer.outputs, output) >= 0) expected.push_back(apart.read(output));
    }
    for (std::size_t i = 0; i < layer.outputs.size(); ++i)
      rig_.poison(layer, layer.outputs[i], expected.at(i));
    rig_.run(index);

    const std::vector<Bounds> bounds = bounds_against_parts(layer);
    for (std::size_t i = 0; i < layer.outputs.size(); ++i) {
      const View& output = layer.outputs[i];
      results.push_back(judge(rig_.read(output), expected[i], bounds[i], {}));
      results.back().value = reference_.imported_name(output.value) + ", fused against apart";
      rig_.write(output, reference_.find(output).value_or(expected[i]));
    }
    return results;
  }

  /// Gives one part of `layer` what it reads from outside, just before it runs: until then, the
  /// arena may use that memory for something else.
  void feed(Rig& apart, const Layer& layer, std::size_t part) const {
    const auto copy = [&](const View& view) {
      const auto writes_it = [&](const Layer& earlier) {
        return std::ranges::any_of(earlier.outputs,
                                   [&](const View& out) { return plan::may_overlap(out, view); });
      };
      if (plan_.buffers[view.buffer].role != plan::Buffer::Role::constant &&
          std::ranges::none_of(std::span(layer.parts).first(part), writes_it))
        apart.write(view, rig_.read(view));
    };
    copy(layer.parts[part].input);
    std::ranges::for_each(layer.parts[part].operands, copy);
  }

  /// A model's output has no reader to show that a view of it, or of a part of it, is wrong.
  void check_port(const Rig& rig, const View& output, OutputCheck& result) const {
    const auto port = std::ranges::find(plan_.outputs, output.buffer, &plan::Port::buffer);
    if (port == plan_.outputs.end() || port->name == output.value ||
        last_offsets_.at(output.buffer) != output.offset || carried_.contains(output.buffer))
      return;
    result.value = port->name;
    if (result.fault.empty() && !rig.holds(*port, reference_.output(*port)))
      result.fault = "its elements are stored in the wrong order";
  }

  /// The bounds of what a view holds, which are tight unless a rewrite made the value.
  Bounds supply(Rig& rig, const View& view) {
    const auto carried = carried_.find(view.buffer);
    if (carried == carried_.end()) return {};
    const std::optional<Tensor> elements = reference_.find(view);
    if (!elements) return carried->second;
    rig.write(view, *elements);
    return {};
  }

  const plan::Plan& plan_;
  plan::Backend& backend_;
  const graph::Tensors& inputs_;
  Reference reference_;
  Rig rig_;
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
