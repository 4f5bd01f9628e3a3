#include "quantize/mixed_precision.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/math.h"
#include "engine/inputs.h"
#include "expand/expand.h"
#include "quantize/accuracy.h"
#include "quantize/numbers.h"
#include "quantize/progress.h"
#include "quantize/sensitivity.h"
#include "quantize/time_model.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

constexpr double kDefaultBudget = 0.15;
// Within the default budget, layers that cost little still go to floating point, down to this
// error.
constexpr double kDefaultAim = 0.09;
constexpr double kSpareTime = 0.05;    // All that they may add.
constexpr double kSpareLayers = 0.25;  // Their share of all layers.
constexpr double kLeastGain = 0.04;    // Each one's share of the squared error.
constexpr double kLeastCost = 1e-3;    // No layer is free, as a share of the time.
constexpr std::int64_t kSamplesForSensitivity = 12;

class Mixer {
 public:
  explicit Mixer(const MixingProblem& problem)
      : problem_(problem),
        options_(problem.options),
        in_float_(problem.in_float),
        first_batch_(problem.calibration.batch(0)),
        bound_(expand::with_shapes(problem.graph, engine::shapes_of(first_batch_.inputs))),
        validator_(problem.graph, problem.held_out, problem.machine),
        corrector_(problem.graph, problem.placement.layers(), problem.calibration, problem.machine),
        budget_(options_.max_error.value_or(options_.max_loss ? HUGE_VAL : kDefaultBudget)),
        first_time_(time_with(in_float_)) {
    if (problem.metric) float_score_ = score_of(problem.graph);
    std::ranges::copy_if(problem.placement.layers(), std::back_inserter(layers_),
                         [&](NodeId layer) { return !in_float_.contains(layer); });
  }

  Mixed run() {
    // Correcting layer after layer takes several times as long as a trial. It mostly helps a
    // little, and can harm a network with sparse activations, so the held-out samples decide.
    constexpr double kClearlyLess = 0.8;
    const Trial plain = try_with(in_float_);
    const Trial best = corrected_if_better(plain);
    Mixed result{best};
    if (wants_another(result)) {
      corrects_each_trial_ = best.validation.error < kClearlyLess * plain.validation.error;
      if (!corrects_each_trial_) result.trial = plain;
      keep_layers(result);
      if (result.kept.empty())
        result.trial = best;
      else if (!corrects_each_trial_)
        result.trial = corrected_if_better(result.trial);
    }
    result.shortfall = shortfall(result.trial);
    return result;
  }

 private:
  void keep_layers(Mixed& result) {
    const Validation& first = result.trial.validation;
    const std::vector<std::size_t> batches = telling_batches(first.batch_errors);
    double share = 0;  // of all the error, in those
    for (const std::size_t batch : batches) share += first.batch_errors[batch];
    const double scale =
        mean_of(first.batch_errors) / (share / static_cast<double>(batches.size()));
    Progress progress(problem_.machine.options, "trying layers in floating point", 0);
    Sensitivity sensitivity(layers_, [&](const std::set<NodeId>& layers) {
      progress.step();
      return squared_error_of(layers, batches) * (scale > 0 ? scale : 1);
    });
    // Over the budget it goes on past a step that does harm, as two layers may help only together.
    Mixed best = result;
    while (wants_another(result)) {
      const bool must = !shortfall(result.trial).empty();
      const double error = result.trial.validation.error;
      const double time = time_with(in_float_);
      const auto cost = [&](NodeId layer) -> std::optional<double> {
        const double then = time_with(with(layer));
        if (!must && then > (1 + kSpareTime) * first_time_) return std::nullopt;
        return std::max(then - time, kLeastCost * first_time_);
      };
      const std::optional<NodeId> layer =
          sensitivity.take_best(cost, must ? 0 : kLeastGain * square(error));
      if (!layer) break;
      Trial trial = try_with(with(*layer));
      progress.step();
      if (!must && (trial.validation.error >= error || !shortfall(trial).empty())) continue;
      in_float_.insert(*layer);
      result.kept.push_back({problem_.graph.node(*layer).name, error, trial.validation.error,
                             (time_with(in_float_) - time) / first_time_});
      result.trial = std::move(trial);
      if (is_better(result.trial, best.trial)) best = result;
    }
    result = std::move(best);
  }

  /// A few that stand for all. One sample often has most of the error, so half are the worst.
  std::vector<std::size_t> telling_batches(const std::vector<double>& errors) const {
    std::vector<std::size_t> batches(problem_.held_out.batches());
    std::iota(batches.begin(), batches.end(), 0);
    const std::size_t count = ceil_div(kSamplesForSensitivity, first_batch_.size);
    if (batches.size() <= count) return batches;
    const auto rest = batches.begin() + static_cast<std::ptrdiff_t>((count + 1) / 2);
    std::ranges::partial_sort(batches, rest, std::greater{},
                              [&](std::size_t i) { return errors[i]; });
    std::sort(rest, batches.end());
    batches.resize(count);
    std::ranges::sort(batches);
    return batches;
  }

  std::set<NodeId> with(NodeId layer) const {
    std::set<NodeId> more = in_float_;
    more.insert(layer);
    return more;
  }

  double time_with(const std::set<NodeId>& in_float) const {
    return estimate_time(bound_, first_batch_.size, problem_.placement, in_float);
  }

  bool wants_another(const Mixed& so_far) const {
    const auto share =
        static_cast<double>(so_far.kept.size() + 1) / static_cast<double>(layers_.size());
    if (!shortfall(so_far.trial).empty()) return share <= 0.5;
    // An error from few samples is more often too low than too high.
    const auto samples = static_cast<double>(problem_.held_out.samples());
    return !options_.max_error && !options_.max_loss && share <= kSpareLayers &&
           so_far.trial.validation.error > kDefaultAim * samples / (samples + 1);
  }

  std::string shortfall(const Trial& trial) const {
    if (trial.validation.error > budget_)
      return formatted("the error of the output '{}' is {:.1f}%, and the budget is {:.4g}%",
                       trial.validation.worst, 100 * trial.validation.error, 100 * budget_);
    constexpr double kRoundingOfShares = 1e-9;
    if (!trial.loss || *trial.loss <= *options_.max_loss + kRoundingOfShares) return {};
    if (problem_.metric)
      return formatted("the metric falls by {:.4g}, and at most {:.4g} is permitted", *trial.loss,
                       *options_.max_loss);
    return formatted(
        "the output's top-1 accuracy falls by {:.2f} points, and at most {:.4g} are permitted",
        100 * *trial.loss, 100 * *options_.max_loss);
  }

  double score_of(const Graph& graph) const {
    return problem_.metric(graph, engine::shapes_of(first_batch_.inputs));
  }

  Trial validated(Scheme scheme) const {
    const Graph quantized = apply_scheme(problem_.graph, scheme).graph;
    Trial trial{std::move(scheme), validator_.validate(quantized)};
    if (problem_.metric)
      trial.loss = float_score_ - score_of(quantized);
    else if (options_.max_loss)
      trial.loss = top1_loss(trial.validation);
    return trial;
  }

  Trial try_with(const std::set<NodeId>& in_float) const {
    Scheme scheme = problem_.scheme;
    scheme.sites = problem_.placement.sites(in_float);
    return validated(corrects_each_trial_ ? corrector_.corrected(scheme) : scheme);
  }

  Trial corrected_if_better(const Trial& plain) const {
    const Trial corrected = validated(corrector_.corrected(plain.scheme));
    return is_better(corrected, plain) ? corrected : plain;
  }

  bool is_better(const Trial& one, const Trial& other) const {
    return std::pair(!shortfall(one).empty(), one.validation.error) <
           std::pair(!shortfall(other).empty(), other.validation.error);
  }

  static double top1_loss(const Validation& validation) {
    for (const OutputError& output : validation.outputs) {
      if (!output.accuracy) continue;
      // A model that only guesses has nothing to lose.
      if (const std::string doubt = doubt_about_labels(*output.reference_accuracy); !doubt.empty())
        fail("the float model's {}", doubt);
      return output.reference_accuracy->top1 - output.accuracy->top1;
    }
    fail(
        "a permitted loss is given, but no output can be compared with labels; expected a label "
        "for "
        "each sample, and an output with a score for each class");
  }

  /// With only those pairs that go if `layers` go to floating point.
  double squared_error_of(const std::set<NodeId>& layers,
                          const std::vector<std::size_t>& batches) const {
    std::set<NodeId> more = problem_.in_float;
    more.insert(layers.begin(), layers.end());
    Scheme scheme = problem_.scheme;
    scheme.outputs.clear();
    scheme.sites = problem_.placement.sites(problem_.in_float);
    for (const Site& site : problem_.placement.sites(more)) scheme.sites.erase(site);
    const Graph alone = apply_scheme(problem_.graph, scheme).graph;
    return square(validator_.validate(alone, batches).error);
  }

  const MixingProblem& problem_;
  const QuantizeOptions& options_;
  std::set<NodeId> in_float_;
  Batch first_batch_;
  Graph bound_;
  Validator validator_;
  BiasCorrector corrector_;
  double budget_;
  double first_time_;
  double float_score_ = 0;
  bool corrects_each_trial_ = false;
  std::vector<NodeId> layers_;  ///< Those that start out quantized.
};

}  // namespace

Mixed mix_precisions(const MixingProblem& problem) { return Mixer(problem).run(); }

}  // namespace qfuse::quantizer
