#include "check/reference.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>

#include "core/elements.h"
#include "core/float8.h"
#include "graph/infer.h"
#include "graph/reference/reference.h"
#include "plan/ir/transfer.h"
#include "plan/ir/walk.h"

namespace qfuse::check {
namespace {

using graph::NodeId;
using plan::Stage;
using plan::View;

/// Whether back ends reach its result by other operations than the graph's, even from exact inputs.
bool is_reassociated(const graph::Op& op) {
  if (graph::is<graph::Reduce, graph::Softmax, graph::Normalize, graph::MatrixProduct, graph::Math,
                graph::Combine, graph::CumSum, graph::GridSample, graph::PoolRegions, graph::Custom,
                graph::Attention, graph::FitFrame, graph::WeightedSamples>(op))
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
  Tensor moved =
      graph::evaluate(graph::Transpose{origin.permutation}, {in_shape(source, origin.shape)});
  if (origin.rows.empty()) return moved;
  const Tensor rows =
      graph::reference::from_integers(DType::i64, {std::ssize(origin.rows)}, origin.rows);
  return graph::evaluate(graph::Gather{1}, {moved, rows});
}

constexpr double kTieWidth = 255 * 2 * std::numeric_limits<float>::epsilon();

bool is_near_tie(double quotient, DType type) {
  if (is_float8(type)) quotient /= float8_step(type, static_cast<float>(std::abs(quotient)));
  return std::abs(quotient - std::floor(quotient) - 0.5) < kTieWidth;
}

}  // namespace

Reference::Reference(const graph::Graph& imported, const plan::Plan& plan,
                     const graph::Tensors& inputs)
    : graph_(imported), origins_(plan.origins), derivations_(plan.derivations) {
  for (const NodeId node : imported.nodes()) nodes_.emplace(imported.node(node).name, node);

  std::set<std::string> wanted;
  for (const plan::Port& port : plan.outputs) wanted.insert(port.name);
  for (const plan::Layer& layer : plan.layers) {
    for (const Stage& stage : layer.stages)
      for_each_view(stage, [&](const View& view) { add_with_sources(view.value, wanted); });
    for (const NodeId node : quantizations_near_ties(layer.stages))
      wanted.insert(
          {imported.name(imported.input(node, 0)), imported.name(imported.input(node, 1))});
  }
  std::vector<std::string> literal;
  std::ranges::copy_if(wanted, std::back_inserter(literal), [&](const std::string& name) {
    return imported.find_value(name).has_value();
  });
  values_ = graph::interpret(imported, inputs, literal);
  for (const std::string& name : wanted) derive(name);
}

const std::string& Reference::imported_name(const std::string& name) const {
  const auto origin = origins_.find(name);
  return origin == origins_.end() ? name : imported_name(origin->second.source);
}

std::optional<Tensor> Reference::find(const View& view) const {
  const auto found = values_.find(view.value);
  if (found == values_.end()) return std::nullopt;
  return plan::shown_by(view, found->second);
}

Precision Reference::precision_inside(const Stage& stage) const {
  Precision coarsest = Precision::single;
  for (const NodeId node : nodes_of(stage))
    coarsest = std::max(coarsest, precision_of(graph_.type(graph_.output(node))));
  return coarsest;
}

// The mean of an even number of codes often lies exactly between two codes. So may a
// function of codes, for all elements with one code: the sigmoid of 0 is 127.5 / 255. The
// graph's own rounding errors pick one there, and both are right. A tie that is stored as a half
// on its way to the Q also falls to either side.
std::vector<bool> Reference::ties(std::span<const Stage> stages, const View& output) const {
  std::vector<bool> marks;
  const auto mark = [&](const Tensor& quantized, const Tensor& scales, DType type) {
    if (quantized.size() != values_.at(output.value).size() || scales.size() != 1) return;
    const std::vector<float> reals = to_floats(plan::shown_by(output, quantized));
    const float scale = to_floats(scales).front();
    marks.resize(reals.size());
    for (std::size_t i = 0; i < reals.size(); ++i)
      if (is_near_tie(double{reals[i]} / scale, type)) marks[i] = true;
  };
  const std::vector<NodeId> nodes = quantizations_near_ties(stages);
  for (const NodeId node : nodes)
    mark(as_computed(graph_.name(graph_.output(node)),
                     values_.at(graph_.name(graph_.input(node, 0)))),
         values_.at(graph_.name(graph_.input(node, 1))), graph_.type(graph_.output(node)));
  // The graph has a Quantize that was moved only for another tensor.
  if (const auto moved = derivations_.find(output.value);
      !nodes.empty() && moved != derivations_.end() && graph::is<graph::Quantize>(moved->second.op))
    if (const auto inputs = inputs_of(moved->second))
      mark(inputs->at(0), inputs->at(1), output.type);
  return marks;
}

std::vector<std::string> Reference::sources_of(const std::string& name) const {
  std::vector<std::string> sources;
  if (const auto origin = origins_.find(name); origin != origins_.end())
    sources.push_back(origin->second.source);
  if (const auto made = derivations_.find(name); made != derivations_.end())
    for (const plan::Derivation::Input& input : made->second.inputs) sources.push_back(input.value);
  return sources;
}

void Reference::add_with_sources(const std::string& name, std::set<std::string>& names) const {
  if (name.empty() || !names.insert(name).second) return;
  for (const std::string& source : sources_of(name)) add_with_sources(source, names);
}

std::optional<std::vector<Tensor>> Reference::inputs_of(const plan::Derivation& derivation) const {
  std::vector<Tensor> inputs;
  for (const auto& [value, shape, constant] : derivation.inputs) {
    if (!value.empty() && !values_.contains(value)) return std::nullopt;
    inputs.push_back(value.empty() ? constant : in_shape(values_.at(value), shape));
  }
  return inputs;
}

void Reference::derive(const std::string& name) {
  if (values_.contains(name) || !attempted_.insert(name).second) return;
  for (const std::string& source : sources_of(name)) derive(source);
  if (const auto origin = origins_.find(name);
      origin != origins_.end() && values_.contains(origin->second.source))
    values_.emplace(name, rearranged(values_.at(origin->second.source), origin->second));
  else if (const auto made = derivations_.find(name); made != derivations_.end())
    if (const auto inputs = inputs_of(made->second))
      values_.emplace(name, graph::evaluate(made->second.op, *inputs));
}

Tensor Reference::as_computed(const std::string& name, const Tensor& elements) const {
  for (const auto& [derived, origin] : origins_)
    if (origin.source == name) return as_computed(derived, rearranged(elements, origin));
  return elements;
}

std::vector<NodeId> Reference::nodes_of(const Stage& stage) const {
  std::vector<NodeId> nodes;
  for (const std::string& name : stage.nodes)
    for (auto [entry, end] = nodes_.equal_range(name); entry != end; ++entry)
      nodes.push_back(entry->second);
  return nodes;
}

bool Reference::is_inexact(const Stage& stage) const {
  const auto* pooling = stage.as<plan::Pooling>();
  const auto* resampling = stage.as<plan::Resampling>();
  const bool averages = (pooling && pooling->kind == plan::Pooling::Kind::average) ||
                        (resampling && resampling->interpolates());
  // It reads as halves what the graph has in FP32.
  const auto is_rounded = [&](const View& view) {
    const std::optional<graph::ValueId> value = graph_.find_value(imported_name(view.value));
    return is_half(view.type) && value && graph_.type(*value) == DType::f32;
  };
  return averages || is_rounded(stage.input) || std::ranges::any_of(stage.operands, is_rounded) ||
         std::ranges::any_of(nodes_of(stage),
                             [&](NodeId id) { return is_reassociated(graph_.node(id).op); });
}

std::vector<NodeId> Reference::quantizations_near_ties(std::span<const Stage> stages) const {
  std::vector<NodeId> nodes;
  if (std::ranges::none_of(stages, [&](const Stage& stage) { return is_inexact(stage); }))
    return nodes;
  for (const Stage& stage : stages)
    std::ranges::copy_if(nodes_of(stage), std::back_inserter(nodes),
                         [&](NodeId id) { return graph::is<graph::Quantize>(graph_.node(id).op); });
  return nodes;
}

}  // namespace qfuse::check
