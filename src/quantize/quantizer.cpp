#include "quantize/quantizer.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "engine/inputs.h"
#include "expand/expand.h"
#include "quantize/data/selection.h"
#include "quantize/equalize/apply_gains.h"
#include "quantize/equalize/gains.h"
#include "quantize/errors.h"
#include "quantize/progress.h"
#include "quantize/roles.h"
#include "quantize/scheme.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

/// The table of layers costs several runs for each sample, and a few give it two digits.
constexpr std::int64_t kSamplesForLayerErrors = 8;

std::optional<double> error_of(const Errors& errors, ValueId value) {
  return errors.contains(value) ? std::optional(errors.at(value)) : std::nullopt;
}

Graph finished(const Graph& graph, Scheme scheme, const QuantizeOptions& options) {
  scheme.unsigned_weights = options.format == QuantizeOptions::Format::int8 &&
                            options.codes != QuantizeOptions::Codes::symmetric;
  return apply_scheme(graph, scheme).graph;
}

Graph quantize_without_data(const Graph& graph, Request request, Ranges ranges,
                            const QuantizeOptions& options, QuantizeResult& result) {
  // They differ, as real ones do: equal scales would let passes drop work that a real model has.
  double number = 0;
  for (const ValueId value : request.values)
    if (options.placeholder_ranges && ranges[graph.name(value)] == 0)
      ranges[graph.name(value)] = 4 + std::sin(++number);
  const Scheme scheme = make_scheme(graph, request, {ranges}, {}, options);
  if (!options.write_cache.empty()) write_cache(options.write_cache, ranges);
  if (!options.placeholder_ranges)
    warn(options.run,
         "without data, the channels are not equalized and the model's accuracy is not checked\n"
         "  help: give data to qfuse quantize, or compare the result with qfuse eval");
  for (const NodeId layer : request.placement.layers())
    result.layers.push_back({graph.node(layer).name, scheme.quantizes(graph, layer)});
  return finished(graph, scheme, options);
}

class Quantizer {
 public:
  Quantizer(const Graph& source, const Request& request, Ranges cached,
            const QuantizeOptions& options, const CalibrationData& data)
      : source_(source),
        options_(options),
        machine_(options.run),
        samples_(select_samples(source, data, options)),
        held_out_(samples_.held_out.batches() > 0 ? samples_.held_out : samples_.calibration),
        cached_(std::move(cached)) {
    equalize(request);
  }

  Graph run(const Metric& metric, QuantizeResult& result) {
    const Graph& graph = equalized_;
    Request request(graph, options_);
    std::set<ValueId> unknown = request.values;
    std::erase_if(unknown, [&](ValueId value) { return is_cached(graph.name(value)); });
    Calibration calibration = calibrate(graph, unknown, hints_, request.placement.layers(),
                                        samples_.calibration, machine_, options_);
    for (const auto& [name, range] : cached_) calibration.ranges.try_emplace(name, range);
    const Scheme scheme = make_scheme(graph, request, calibration, hints_, options_);
    calibration = {};

    const Dataset few = held_out_.first(kSamplesForLayerErrors);
    const Errors alone = errors_alone(graph, scheme, few, machine_);
    keep_worst(alone, request);
    const Mixed mixed =
        mix_precisions({graph, request.placement, scheme, request.in_float, samples_.calibration,
                        held_out_, machine_, options_, metric});
    if (!mixed.shortfall.empty()) refuse_or_warn(mixed, request);
    if (!options_.write_cache.empty()) write_ranges();

    const Scheme& chosen = mixed.trial.scheme;
    const Errors accumulated = accumulated_errors(graph, chosen, few, machine_);
    for (const NodeId layer : request.placement.layers())
      result.layers.push_back({graph.node(layer).name, chosen.quantizes(graph, layer),
                               error_of(alone, graph.output(layer)),
                               error_of(accumulated, graph.output(layer))});
    result.samples = samples_.samples;
    result.outputs = mixed.trial.validation.outputs;
    result.calibration_samples = samples_.calibration.samples();
    result.held_out_samples = samples_.held_out.samples();
    result.error = mixed.trial.validation.error;
    result.loss = mixed.trial.loss;
    result.meets_budget = mixed.shortfall.empty();
    result.kept = mixed.kept;
    return finished(graph, chosen, options_);
  }

 private:
  bool is_cached(const std::string& name) const {
    return cached_.contains(name) && cached_.at(name) > 0;
  }

  /// Also finds the hints for the ranges, and which of the cached ones hold.
  void equalize(const Request& request) {
    const Graph bound =
        expand::with_shapes(source_, engine::shapes_of(samples_.calibration.batch(0).inputs));
    std::set<ValueId> fixed = deciding_values(source_);
    const std::int64_t samples = samples_.calibration.samples();
    // FP8 is as precise for a small channel as for a large one, and a lone sample does not show
    // which channels are small.
    const bool wants_gains = options_.format == QuantizeOptions::Format::int8 && samples > 1;
    const auto gather = [&](const ChannelMap& map) {
      std::map<ValueId, ChannelAxis> axes;
      for (const ValueId value : request.values)
        axes[value] = wants_gains && map.can_have_gains(value) ? map.axis(value) : std::nullopt;
      return gather_statistics(source_, axes, samples_.calibration, machine_);
    };
    if (!cached_.empty()) fixed.merge(trusted_values(gather(ChannelMap(bound, fixed))));
    const ChannelMap map(bound, fixed);
    const Equalization equalization = choose_gains(bound, map, gather(map), samples, options_);
    Derived derived = apply_gains(source_, map, equalization.gains);
    equalized_ = std::move(derived.graph);
    for (const auto& [value, hint] : equalization.hints) hints_[derived.copies.at(value)] = hint;
  }

  /// Those whose cached ranges the data does not contradict. It forgets the others.
  std::set<ValueId> trusted_values(const StatisticsByValue& statistics) {
    constexpr double kNarrowest = 0.5;  // of what a typical sample reaches
    constexpr double kWidest = 8;       // of what any does
    std::set<ValueId> trusted;
    std::size_t contradicted = 0;
    std::string example;
    for (const auto& [value, seen] : statistics) {
      const std::string& name = source_.name(value);
      if (!is_cached(name)) continue;
      const double range = cached_.at(name);
      const double peak = std::ranges::max(seen.largest);
      if (range >= kNarrowest * seen.typical_peak && (range <= kWidest * peak || peak == 0)) {
        trusted.insert(value);
        continue;
      }
      if (contradicted++ == 0)
        example = formatted("'{}' has the range {:.4g}, but reaches {:.4g}", name, range, peak);
      cached_.erase(name);
    }
    const std::string file = options_.read_cache.string();
    if (contradicted > 0)
      warn(options_.run, formatted("the data contradicts {} of the ranges in the cache {}, and "
                                   "replaces them: {}",
                                   contradicted, file, example));
    if (!trusted.empty())
      warn(options_.run, formatted("{} of the {} ranges come from the cache {} and not from the "
                                   "data; those tensors are not equalized",
                                   trusted.size(), statistics.size(), file));
    return trusted;
  }

  void keep_worst(const Errors& errors, Request& request) const {
    std::vector<NodeId> layers = request.placement.layers();
    std::erase_if(layers, [&](NodeId layer) { return request.in_float.contains(layer); });
    std::ranges::stable_sort(layers, std::greater{}, [&](NodeId layer) {
      const double error = error_of(errors, equalized_.output(layer)).value_or(0);
      return std::isnan(error) ? HUGE_VAL : error;
    });
    layers.resize(std::min<std::size_t>(layers.size(), options_.keep_worst));
    request.in_float.insert(layers.begin(), layers.end());
  }

  void refuse_or_warn(const Mixed& mixed, const Request& request) const {
    const std::string problem = formatted(
        "the quantized model is not accurate enough: {}, even with up to half of its {} layers in "
        "floating point",
        mixed.shortfall, request.placement.layers().size());
    if (options_.force) return warn(options_.run, problem);
    fail(
        "{}\n  help: check that the data is prepared as for the model's training{}. Otherwise "
        "allow more with --max-error or --max-loss, or take the model as it is with --force",
        problem, cached_.empty() ? "" : ", and try without the cache");
  }

  /// TensorRT places the codes itself, so a cache has every tensor, as the float model holds it.
  void write_ranges() const {
    std::set<ValueId> values;
    for (const Port& input : source_.inputs()) values.insert(input.value);
    for (const NodeId node : source_.nodes()) values.insert(source_.output(node));
    std::erase_if(values, [&](ValueId value) {
      return !is_activation(source_, value) || is_cached(source_.name(value));
    });
    Ranges ranges = calibrate(source_, values, {}, {}, samples_.both, machine_, options_).ranges;
    ranges.insert(cached_.begin(), cached_.end());
    write_cache(options_.write_cache, ranges);
  }

  const Graph& source_;
  const QuantizeOptions& options_;
  Machine machine_;
  Selection samples_;
  const Dataset& held_out_;
  Ranges cached_;
  Graph equalized_;
  RangeHints hints_;  ///< For the values of equalized_.
};

}  // namespace

Graph quantize_graph(Graph graph, const QuantizeOptions& options, const CalibrationData& data,
                     const Metric& metric, QuantizeResult& result) {
  check_options(options, data);
  fold_float_parameters(graph);
  const Request request(graph, options);
  for (const std::string& pattern : request.idle_names)
    warn(options.run,
         formatted("keeping '{}' in float changes nothing: it reads no codes", pattern));
  Ranges cached = options.read_cache.empty() ? Ranges{} : read_cache(options.read_cache);
  if (!data.next) return quantize_without_data(graph, request, std::move(cached), options, result);
  return Quantizer(graph, request, std::move(cached), options, data).run(metric, result);
}

}  // namespace qfuse::quantizer
