#include "quantize/validation.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/patch.h"
#include "graph/reshapes.h"
#include "quantize/accuracy.h"
#include "quantize/progress.h"
#include "quantize/roles.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

bool picks_by_data(const Graph& graph, const Node& node) {
  if (!is<Part>(node.op)) return is<Gather>(node.op) && graph.is_run_time(node.inputs[1]);
  const Node& whole = graph.node(*graph.producer(node.inputs[0]));
  const std::string_view name = signature(whole.op).name;
  return (name.starts_with("Gather") || name == "EfficientNMS_TRT") &&
         graph.is_run_time(whole.inputs[1]);
}

/// The inputs that stand for the node's result, or none if that stands for itself.
std::span<const ValueId> sources_of(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  if (is<Concat>(node.op) || !is_activation(graph, graph.output(id))) return node.inputs;
  if (picks_by_data(graph, node)) return node.inputs;
  const bool passes = rearranges(node.op) || is<Cast, Softmax, Sigmoid, TopK>(node.op);
  return std::span(node.inputs).first(passes ? 1 : 0);
}

/// Some evenly spread elements of each sample of a large tensor, so that the references of all
/// samples fit in memory. The step shares no factor with the length, and so meets every column.
Tensor thinned(const Tensor& tensor, std::int64_t batch) {
  constexpr std::int64_t kMostElements = 1 << 18;
  if (tensor.size() <= batch * kMostElements) return tensor;
  const std::int64_t rows = tensor.shape().front() == batch ? batch : 1;
  const std::int64_t length = tensor.size() / rows;
  std::int64_t step = length / kMostElements;
  while (std::gcd(step, length) > 1) ++step;
  // The last axis keeps it from passing for a vector of class scores.
  const std::int64_t pairs = length / step / 2;
  Tensor thin(tensor.type(), {rows, pairs, 2});
  const std::int64_t width = size_of(tensor.type());
  std::byte* to = thin.bytes().data();
  for (std::int64_t row = 0; row < rows; ++row)
    for (std::int64_t i = 0; i < 2 * pairs; ++i)
      to = std::copy_n(tensor.bytes().data() + (row * length + i * step) * width, width, to);
  return thin;
}

/// Follows the values back to those that stand for themselves.
std::set<ValueId> deciding_sources(const Graph& graph, std::vector<ValueId> pending) {
  std::set<ValueId> found;
  std::set<ValueId> seen;
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    const std::optional<NodeId> node = graph.producer(value);
    if (!node || !graph.is_run_time(value) || !seen.insert(value).second) continue;
    const std::span<const ValueId> sources = sources_of(graph, *node);
    if (sources.empty()) found.insert(value);
    pending.insert(pending.end(), sources.begin(), sources.end());
  }
  return found;
}

std::vector<ValueId> output_values(const Graph& graph) {
  std::vector<ValueId> values;
  for (const Port& output : graph.outputs()) values.push_back(output.value);
  return values;
}

/// The indices of each TopK from which the model goes on computing, as RT-DETR picks its queries.
std::vector<ValueId> inner_selections(const Graph& graph) {
  std::set<ValueId> needed = deciding_sources(graph, output_values(graph));
  std::vector<ValueId> found;
  const std::vector<NodeId> nodes = graph.nodes();
  for (const NodeId id : std::vector(nodes.rbegin(), nodes.rend())) {
    const ValueId result = graph.output(id);
    if (!needed.contains(result)) continue;
    needed.insert(graph.node(id).inputs.begin(), graph.node(id).inputs.end());
    const auto* top = std::get_if<TopK>(&graph.node(id).op);
    if (top && top->gives_indices && graph.is_run_time(result) && !graph.is_output(result))
      found.push_back(result);
  }
  return found;
}

/// The input that takes the place of a selection.
std::string given_name(const std::string& selection) { return selection + " of the float model"; }

}  // namespace

std::set<ValueId> deciding_values(const Graph& graph) {
  std::vector<ValueId> ends = inner_selections(graph);
  std::ranges::copy(output_values(graph), std::back_inserter(ends));
  return deciding_sources(graph, std::move(ends));
}

Validator::Validator(const Graph& graph, Dataset data, const Machine& machine)
    : data_(std::move(data)), all_batches_(data_.batches()), machine_(machine) {
  std::iota(all_batches_.begin(), all_batches_.end(), 0);
  for (const Port& output : graph.outputs())
    if (!graph.depends_on_sizes(output.value)) outputs_.push_back(graph.name(output.value));
  for (const ValueId value : deciding_values(graph))
    deciding_[graph.name(value)] =
        std::ranges::none_of(readers_past_reshapes(graph, value),
                             [&](NodeId node) { return is<Sigmoid>(graph.node(node).op); });
  for (const ValueId value : inner_selections(graph)) selections_.insert(graph.name(value));
  Progress progress(machine.options, "running the float model",
                    static_cast<std::int64_t>(data_.batches()));
  run(graph, all_batches_, [&](const Batch&, std::size_t, NamedTensors tensors) {
    references_.push_back(std::move(tensors));
    progress.step();
  });
}

void Validator::run(Graph graph, const std::vector<std::size_t>& batches,
                    const std::function<void(const Batch&, std::size_t, NamedTensors)>& use) const {
  for (const auto& [name, discounts_shifts] : deciding_) graph.add_output(*graph.find_value(name));
  const bool is_reference = references_.empty();
  for (const std::string& name : selections_) {
    const ValueId own = *graph.find_value(name);
    if (is_reference) {
      graph.add_output(own);
      continue;
    }
    const ValueId given = graph.add_input(given_name(name), DType::i64, {});
    Patch patch(graph, "keep the float model's selection");
    patch.replace(own, given);
    patch.remove(*graph.producer(own));
    graph.apply(std::move(patch));
  }
  Runner runner(std::move(graph), machine_.device);
  for (const std::size_t number : batches) {
    Batch batch = data_.batch(number);
    for (const std::string& name : selections_)
      if (!is_reference) batch.inputs[given_name(name)] = references_[number].at(name);
    NamedTensors tensors = runner.run(batch.inputs);
    for (auto& [name, tensor] : tensors)
      if (!selections_.contains(name)) tensor = thinned(tensor, batch.size);
    use(batch, number, std::move(tensors));
  }
}

Validation Validator::validate(Graph quantized) const {
  return validate(std::move(quantized), all_batches_);
}

Validation Validator::validate(Graph quantized, const std::vector<std::size_t>& batches) const {
  std::vector<OutputMeter> outputs(outputs_.begin(), outputs_.end());
  std::map<std::string, OutputMeter> deciding;
  for (const auto& [name, discounts_shifts] : deciding_)
    deciding.try_emplace(name, name, discounts_shifts);
  std::map<std::string, std::vector<double>> batch_errors;
  run(std::move(quantized), batches,
      [&](const Batch& batch, std::size_t number, const NamedTensors& tensors) {
        const auto add = [&](OutputMeter& meter, const std::string& name) {
          return meter.add(batch, tensors.at(name), &references_[number].at(name));
        };
        for (std::size_t i = 0; i < outputs.size(); ++i) add(outputs[i], outputs_[i]);
        for (auto& [name, meter] : deciding) batch_errors[name].push_back(add(meter, name));
      });
  Validation result;
  for (const OutputMeter& meter : outputs) result.outputs.push_back(meter.figures());
  for (const auto& [name, meter] : deciding)
    if (const double error = meter.figures().error; error >= result.error)
      std::tie(result.error, result.worst) = std::tie(error, name);
  result.batch_errors = batch_errors[result.worst];
  return result;
}

}  // namespace qfuse::quantizer
