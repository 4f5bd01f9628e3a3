#include "quantize/bias_correction.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "core/elements.h"
#include "engine/inputs.h"
#include "expand/expand.h"
#include "quantize/numbers.h"
#include "quantize/progress.h"
#include "quantize/statistics.h"
#include "quantize/stepper.h"
#include "quantize/weights/layout.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

/// With fewer batches, a shift cannot be told from chance.
constexpr std::size_t kFewestBatches = 3;

/// As many samples as the largest tensor allows, since it is in memory for all of them at once.
Dataset affordable_part(const Graph& graph, const Dataset& data) {
  constexpr std::int64_t kMostElements = 40'000'000;
  constexpr std::int64_t kMostSamples = 32;
  const Batch first = data.batch(0);
  const Graph bound = expand::with_shapes(graph, engine::shapes_of(first.inputs));
  std::int64_t largest = 1;
  for (const NodeId node : bound.nodes())
    largest = std::max(largest, element_count(bound.shape(bound.output(node))) / first.size);
  return data.of_one_size().first(std::min(
      std::max<std::int64_t>(kMostSamples, kFewestBatches * first.size), kMostElements / largest));
}

/// For each channel, its elements at the same few pixels.
std::vector<float> some_pixels(const Tensor& tensor, ChannelAxis axis) {
  constexpr std::int64_t kMostPixels = 24;
  const ChannelRuns runs(tensor.shape(), axis);
  const std::int64_t pixels = runs.blocks * runs.length;
  std::vector<std::int64_t> offsets;
  std::mt19937_64 random;
  for (std::int64_t i = 0; i < std::min(pixels, kMostPixels); ++i) {
    const std::int64_t pixel =
        pixels > kMostPixels ? static_cast<std::int64_t>(random() % pixels) : i;
    offsets.push_back(pixel / runs.length * runs.channels * runs.length + pixel % runs.length);
  }
  std::vector<float> elements;
  for (std::int64_t channel = 0; channel < runs.channels; ++channel)
    for (const std::int64_t offset : offsets)
      elements.push_back(static_cast<float>(
          read_element(tensor.bytes().data(), tensor.type(), offset + channel * runs.length)));
  return elements;
}

/// Medians throughout: trained networks have a few pixels and samples whose activations are huge,
/// and a mean would spread their errors over all the others. It shrinks towards 0 as far as it
/// could be chance.
double typical_shift(std::vector<double> shifts) {
  constexpr double kErrorOfMedian = 1.86;  // times the median deviation, over the root of the count
  const double median = median_of(shifts);
  for (double& shift : shifts) shift = std::abs(shift - median);
  const double doubt =
      square(kErrorOfMedian * median_of(shifts)) / static_cast<double>(shifts.size());
  return median == 0 ? 0 : median * square(median) / (square(median) + doubt);
}

void add_to_channels(Tensor& tensor, ChannelAxis axis, const std::vector<double>& shifts) {
  Tensor floats = tensor.type() == DType::f32 ? tensor : tensor.converted(DType::f32);
  const ChannelRuns runs(tensor.shape(), axis);
  float* next = floats.values<float>().data();
  for (std::int64_t block = 0; block < runs.blocks; ++block)
    for (const double shift : shifts)
      for (std::int64_t i = 0; i < runs.length; ++i) *next++ += static_cast<float>(shift);
  if (tensor.type() != DType::f32) tensor = floats.converted(tensor.type());
}

}  // namespace

BiasCorrector::BiasCorrector(const Graph& graph, const std::vector<NodeId>& layers,
                             const Dataset& data, const Machine& machine)
    : graph_(graph), machine_(machine), data_(affordable_part(graph, data)) {
  if (data_.batches() < kFewestBatches) return;
  std::set<ValueId> results;
  for (const NodeId layer : layers) results.insert(graph.output(layer));
  observe(graph, results, data_, machine, "running the float model",
          [&](std::size_t, const NamedTensors& tensors) {
            for (const NodeId layer : layers)
              exact_[layer].push_back(some_pixels(tensors.at(graph.name(graph.output(layer))),
                                                  WeightLayout(graph, layer).output_axis));
          });
}

Scheme BiasCorrector::corrected(Scheme scheme) const {
  if (exact_.empty()) return scheme;
  const Derived quantized = apply_scheme(graph_, scheme);
  std::map<ValueId, NodeId> layers;  // By their results in the quantized graph.
  for (const auto& [layer, exact] : exact_)
    if (scheme.quantizes(graph_, layer) && !scheme.outputs.contains(graph_.output(layer)))
      layers[quantized.copies.at(graph_.output(layer))] = layer;

  Stepper stepper(quantized.graph, data_);
  Progress progress(machine_.options, "correcting biases", std::ssize(layers));
  for (const NodeId node : quantized.graph.nodes()) {
    const ValueId result = quantized.graph.output(node);
    if (!layers.contains(result)) continue;
    const NodeId layer = layers.at(result);
    const WeightLayout layout(graph_, layer);
    std::vector<Tensor>& tensors = stepper.run_to(quantized.graph.name(result));
    std::vector<std::vector<double>> by_filter(layout.filters);
    for (std::size_t batch = 0; batch < tensors.size(); ++batch) {
      const std::vector<float>& exact = exact_.at(layer)[batch];
      const std::vector<float> got = some_pixels(tensors[batch], layout.output_axis);
      std::vector<double> errors(got.size() / layout.filters);
      for (std::size_t filter = 0, i = 0; filter < by_filter.size(); ++filter) {
        for (double& error : errors) {
          error = std::isfinite(exact[i] - got[i]) ? exact[i] - got[i] : 0;
          ++i;
        }
        by_filter[filter].push_back(median_of(errors));
      }
    }
    std::vector<double> shifts(layout.filters);
    std::ranges::transform(by_filter, shifts.begin(), typical_shift);
    for (Tensor& tensor : tensors) add_to_channels(tensor, layout.output_axis, shifts);
    std::vector<double>& correction = scheme.corrections[layer];
    correction.resize(layout.filters);
    std::ranges::transform(correction, shifts, correction.begin(), std::plus{});
    progress.step();
  }
  return scheme;
}

}  // namespace qfuse::quantizer
