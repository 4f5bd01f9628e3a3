#include "quantize/calibration.h"

#include <algorithm>

#include "core/error.h"
#include "core/interrupt.h"
#include "core/threads.h"
#include "quantize/bounds.h"
#include "quantize/methods.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

struct CountedValue {
  ValueId value;
  RangeHint hint;
  Histogram histogram;
  double range = 0;

  void add(const Tensor& tensor, std::size_t batch) {
    if (hint.is_outlier.empty() || !hint.is_outlier[batch]) histogram.add(tensor.values<float>());
  }
};

struct LayerInput {
  NodeId layer;
  WeightLayout layout;
  std::optional<PatchCovariance> patches;
  std::vector<double> means = std::vector<double>(layout.channels);

  void add(const Tensor& tensor, std::size_t batches) {
    const std::vector<double> own = channel_means(tensor, layout.input_axis);
    for (std::size_t i = 0; i < own.size(); ++i) means[i] += own[i] / static_cast<double>(batches);
    if (patches) patches->add(tensor);
  }
};

}  // namespace

StatisticsByValue gather_statistics(const Graph& graph, const std::map<ValueId, ChannelAxis>& axes,
                                    const Dataset& data, const Machine& machine) {
  struct Observed {
    ValueId value;
    Observer observer;
    bool is_finite = true;
  };
  std::set<ValueId> values;
  std::vector<Observed> observed;
  for (const auto& [value, axis] : axes) {
    values.insert(value);
    observed.push_back({value, Observer(axis)});
  }
  observe(graph, values, data, machine, "measuring channels",
          [&](std::size_t batch, const NamedTensors& tensors) {
#pragma omp parallel for schedule(dynamic) if (has_thread_team())
            for (Observed& one : observed)
              one.is_finite = one.observer.add(tensors.at(graph.name(one.value)));
            for (const Observed& one : observed)
              if (!one.is_finite)
                fail(
                    "'{}' holds a NaN or an infinity for calibration sample {}; expected finite "
                    "values",
                    graph.name(one.value), data.batch(batch).samples.front().number);
          });
  StatisticsByValue statistics;
  for (const Observed& one : observed) statistics[one.value] = one.observer.statistics();
  return statistics;
}

Calibration calibrate(const Graph& graph, const std::set<ValueId>& values, const RangeHints& hints,
                      const std::vector<NodeId>& layers, const Dataset& data,
                      const Machine& machine, const QuantizeOptions& options) {
  const std::vector<double> lowest = lower_bounds(graph);
  Calibration calibration;
  std::set<ValueId> read;
  std::vector<CountedValue> counted;
  for (const ValueId value : values) {
    const RangeHint hint =
        hints.contains(value) ? hints.at(value) : RangeHint{.lowest = lowest[index_of(value)]};
    if (hint.range > 0) {
      calibration.ranges[graph.name(value)] = hint.range;
    } else {
      counted.push_back({value, hint});
      read.insert(value);
    }
  }
  std::vector<LayerInput> inputs;
  for (const NodeId layer : layers) {
    const bool is_shared = graph.use_count(graph.input(layer, 1)) > 1;
    inputs.push_back(
        {layer, WeightLayout(graph, layer),
         is_shared ? std::nullopt : PatchCovariance::of(graph, layer, data.batches())});
    read.insert(graph.input(layer, 0));
  }

  observe(graph, read, data, machine, "calibrating",
          [&](std::size_t batch, const NamedTensors& tensors) {
#pragma omp parallel if (has_thread_team())
            {
#pragma omp for schedule(dynamic) nowait
              for (CountedValue& one : counted) one.add(tensors.at(graph.name(one.value)), batch);
#pragma omp for schedule(dynamic)
              for (LayerInput& one : inputs)
                one.add(tensors.at(graph.name(graph.input(one.layer, 0))), data.batches());
            }
          });
  TeamInterrupt interrupt;
#pragma omp parallel for schedule(dynamic) if (has_thread_team())
  for (CountedValue& one : counted)
    if (!interrupt.poll()) one.range = choose_range(one.histogram, one.hint.lowest, options);
  interrupt.rethrow();

  for (const CountedValue& one : counted)
    if (one.histogram.is_finite()) calibration.ranges[graph.name(one.value)] = as_cached(one.range);
  for (LayerInput& one : inputs) {
    calibration.means[one.layer] = std::move(one.means);
    if (one.patches) calibration.patches.emplace(one.layer, *std::move(one.patches));
  }
  return calibration;
}

}  // namespace qfuse::quantizer
