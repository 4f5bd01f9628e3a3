#include "quantize/equalize/gains.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/elements.h"
#include "core/math.h"
#include "passes/merge_activations.h"
#include "quantize/bounds.h"
#include "quantize/equalize/importance.h"
#include "quantize/numbers.h"
#include "quantize/roles.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

using Channelwise = std::vector<double>;

/// One way to share out the range among the channels.
struct Allocation {
  /// The share of the rounding error that is spent on widening the channels that matter least.
  double slack = 0;
  /// The narrowest channel over the widest. With 1, there are no gains.
  double narrowest = 1;
  /// How many times its dip below zero a channel's range is at least, since all share a zero point.
  double dip_factor = 1;
};

constexpr std::array kSlacks{0.01, 0.1, 1.0, 10.0};
constexpr std::array kNarrowest{1.0 / 256, 1.0 / 16, 1.0 / 4};
constexpr std::array kDipFactors{3.0, 8.0, 20.0};
constexpr std::array kHeadrooms{1.0, 1.2, 1.45, 1.75, 2.1, 2.5, 3.0, 4.0, 6.0};

/// The largest weight of each channel, for some evenly spread filters of a layer.
struct WeightPeaks {
  static constexpr std::int64_t kMostFilters = 64;

  WeightPeaks(const Graph& graph, NodeId layer) : layout(graph, layer) {
    const std::vector<float> weights = to_floats(*graph.constant(graph.input(layer, 1)));
    const std::int64_t step = ceil_div(layout.filters, kMostFilters);
    filters.resize(ceil_div(layout.filters, step));
    layout.for_each_pair([&](std::int64_t filter, std::int64_t channel, std::int64_t start) {
      if (filter % step != 0) return;
      float peak = 0;
      for (std::int64_t i = start; i < start + layout.taps; ++i)
        peak = std::max(peak, std::abs(weights[i]));
      filters[filter / step].emplace_back(channel, peak);
    });
  }

  /// The squared error of the layer's results, if each channel's gain is 1 over its range.
  double rounding_error(const Channelwise& ranges, const Channelwise& variance) const {
    double error = 0;
    for (const auto& peaks : filters) {
      double largest = 0;
      double power = 0;
      for (const auto& [channel, peak] : peaks) {
        largest = std::max(largest, peak * ranges[channel]);
        power += variance[channel] / square(ranges[channel]);
      }
      error += square(largest / 127) / 12 * power;
    }
    return error * static_cast<double>(layout.taps * layout.filters) /
           static_cast<double>(filters.size());
  }

  WeightLayout layout;
  std::vector<std::vector<std::pair<std::int64_t, float>>> filters;
};

/// A quantized value of a region.
struct Member {
  ValueId value;
  const Statistics* seen;
  Channelwise importance;
  std::vector<std::size_t> places;  ///< Of its channels, among those of the region.
  double bound = 0;                 ///< No element is lower.
  double ceiling = HUGE_VAL;        ///< Nor higher.
  Channelwise dips;  ///< How far each channel goes below zero. Empty unless it has a zero point.
  std::vector<WeightPeaks> readers;
  double peak = 0;
  bool is_model_input = false;
  bool holds_tokens = false;
  double signal = 0;  ///< What its errors are relative to.
};

class Region {
 public:
  Region(std::vector<Member> members, std::size_t channels, std::int64_t samples,
         const QuantizeOptions& options)
      : members_(std::move(members)), importance_(channels), samples_(samples), options_(options) {
    for (const Member& member : members_)
      for (std::size_t i = 0; i < member.places.size(); ++i)
        importance_[member.places[i]] += member.importance[i] * square(member.peak) / member.signal;
  }

  /// Returns the gains, and adds the members' hints.
  Channelwise choose(bool can_have_gains, RangeHints& hints) const {
    // Gains may cost an instruction for each element, so they must be clearly better.
    constexpr double kRequiredShare = 0.8;
    const Choice plain = best_headroom({});
    Choice best = plain;
    best.error *= kRequiredShare;
    const bool dips =
        std::ranges::any_of(members_, [](const Member& m) { return !m.dips.empty(); });
    for (const double slack : kSlacks)
      for (const double narrowest : kNarrowest)
        for (const double dip_factor : std::span(kDipFactors).first(dips ? kDipFactors.size() : 1))
          if (can_have_gains)
            if (Choice choice = best_headroom({slack, narrowest, dip_factor});
                choice.error < best.error)
              best = std::move(choice);

    // A lone member's ranges may be cut at its ceiling, where saturation then does a Clip's work.
    Channelwise gains = members_.size() == 1 ? spread_out(members_.front(), best) : best.ranges;
    const auto [least, most] = std::ranges::minmax(gains);
    for (double& gain : gains) gain = least == most ? 1 : std::sqrt(least * most) / gain;
    for (const Member& member : members_) hints[member.value] = hint_for(member, best, gains);
    return gains;
  }

 private:
  struct Choice {
    Channelwise ranges;  ///< Of the region's channels, up to a factor.
    double headroom = 1;
    double error = HUGE_VAL;
  };

  Channelwise ranges_for(Channelwise Statistics::*peaks, const Allocation& allocation) const {
    Channelwise ranges(importance_.size());
    for (const Member& member : members_) {
      for (std::size_t i = 0; i < member.places.size(); ++i) {
        const double dip = member.dips.empty() ? 0 : allocation.dip_factor * member.dips[i];
        double& range = ranges[member.places[i]];
        range = std::max(range, std::max((member.seen->*peaks)[i], dip) / member.peak);
      }
    }
    const double widest = std::ranges::max(ranges);
    if (widest == 0) return Channelwise(ranges.size(), 1);
    double mean_error = 0;
    for (std::size_t i = 0; i < ranges.size(); ++i)
      mean_error += importance_[i] * square(ranges[i]) / static_cast<double>(ranges.size());
    for (std::size_t i = 0; i < ranges.size(); ++i)
      ranges[i] =
          std::clamp(std::sqrt(square(ranges[i]) + allocation.slack * mean_error / importance_[i]),
                     allocation.narrowest * widest, widest);
    return ranges;
  }

  /// The member's own ranges: those of the region, just wide enough for `peaks`, and then some.
  static Channelwise fitted(const Member& member, const Channelwise& peaks,
                            const Channelwise& ranges, double headroom) {
    double factor = 0;
    for (std::size_t i = 0; i < peaks.size(); ++i)
      factor = std::max(factor, peaks[i] / ranges[member.places[i]]);
    Channelwise own;
    for (const std::size_t place : member.places)
      own.push_back(std::min(headroom * factor * ranges[place], member.ceiling));
    return own;
  }

  static Channelwise spread_out(const Member& member, const Choice& choice) {
    const Channelwise own = fitted(member, member.seen->largest, choice.ranges, choice.headroom);
    Channelwise ranges(choice.ranges.size());
    for (std::size_t i = 0; i < own.size(); ++i) ranges[member.places[i]] = own[i];
    return ranges;
  }

  double error_of(const Member& member, const Channelwise& ranges,
                  const Channelwise& ranges_of_others) const {
    // What a sample loses at its peak it also loses around it, and these errors do not cancel.
    // Few samples also hide the rare large peaks.
    // Among tokens, attention carries the loss to all the others.
    const double clipped_elements =
        std::max(3 + 48 / static_cast<double>(samples_), member.holds_tokens ? 20.0 : 0.0);
    const bool is_signed = member.bound < 0 || options_.codes == QuantizeOptions::Codes::symmetric;
    double below_zero = is_signed && member.dips.empty() ? 1 : 0;
    for (std::size_t i = 0; i < member.dips.size(); ++i)
      below_zero = std::max(below_zero, std::min(member.dips[i] / ranges[i], 1.0));
    double error = 0;
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      const double step = ranges[i] * (1 + below_zero) / 255;
      const double excess = std::max(member.seen->largest[i] - ranges_of_others[i], 0.0);
      error += member.importance[i] *
               (square(step) / 12 + clipped_elements * square(excess) / member.seen->count);
    }
    return error;
  }

  Choice best_headroom(const Allocation& allocation) const {
    Choice best{ranges_for(&Statistics::largest, allocation)};
    const Channelwise of_others = ranges_for(&Statistics::second, allocation);
    double of_weights = 0;
    for (const Member& member : members_)
      for (const WeightPeaks& reader : member.readers)
        of_weights += reader.rounding_error(fitted(member, member.seen->largest, best.ranges, 1),
                                            member.seen->variance) /
                      member.signal;
    // The other methods define the range themselves.
    const bool is_mse = options_.method == QuantizeOptions::Method::mse;
    for (const double headroom : std::span(kHeadrooms).first(is_mse ? kHeadrooms.size() : 1)) {
      double error = of_weights;
      for (const Member& member : members_)
        error += error_of(member, fitted(member, member.seen->largest, best.ranges, headroom),
                          fitted(member, member.seen->second, of_others, headroom)) /
                 member.signal;
      if (error < best.error) std::tie(best.headroom, best.error) = std::tie(headroom, error);
    }
    return best;
  }

  RangeHint hint_for(const Member& member, const Choice& choice, const Channelwise& gains) const {
    const Channelwise ranges = fitted(member, member.seen->largest, choice.ranges, choice.headroom);
    RangeHint hint{member.seen->is_outlier};
    // Inside a network the peaks are the features, but those of a model's input may be clipped.
    const bool sets_range = options_.method == QuantizeOptions::Method::mse &&
                            (!member.is_model_input || choice.headroom > 1);
    if (member.bound < 0 && member.dips.empty()) hint.lowest = -HUGE_VAL;
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      const double gain = gains[member.places[i]];
      if (!member.dips.empty()) hint.lowest = std::min(hint.lowest, -member.dips[i] * gain);
      if (sets_range) hint.range = std::max(hint.range, ranges[i] * gain);
    }
    return hint;
  }

  std::vector<Member> members_;
  Channelwise importance_;
  std::int64_t samples_;
  const QuantizeOptions& options_;
};

double ceiling_of(const Graph& graph, ValueId value, double bound) {
  const std::optional<NodeId> clip = graph.producer<Clip>(value);
  const std::optional<ValueId> highest = clip ? graph.optional_input(*clip, 2) : std::nullopt;
  if (!highest || !graph.constant(*highest)) return HUGE_VAL;
  return std::max<double>(to_floats(*graph.constant(*highest)).front(), -bound);
}

Member member_for(const Graph& graph, ValueId value, const Statistics& seen, Channelwise importance,
                  double bound, const QuantizeOptions& options) {
  constexpr double kDipHeadroom = 1.5;
  Member member{.value = value,
                .seen = &seen,
                .importance = std::move(importance),
                .bound = bound,
                .ceiling = ceiling_of(graph, value, bound),
                .peak = std::ranges::max(seen.largest),
                .is_model_input = !graph.producer(value)};
  if (bound < 0 && std::isfinite(bound) && options.codes == QuantizeOptions::Codes::asymmetric)
    for (const double lowest : seen.lowest)
      member.dips.push_back(-std::max(kDipHeadroom * lowest, bound));
  for (std::size_t i = 0; i < seen.variance.size(); ++i)
    member.signal += member.importance[i] * (seen.variance[i] + 1e-6 * square(member.peak));
  for (const Use use : graph.uses(value)) {
    if (!is_layer(graph, use.node)) continue;
    if (seen.axis) member.readers.emplace_back(graph, use.node);
    member.holds_tokens |= is<MatMul>(graph.node(use.node).op) && graph.shape(value).size() > 2;
  }
  return member;
}

}  // namespace

Equalization choose_gains(const Graph& graph, const ChannelMap& map,
                          const StatisticsByValue& statistics, std::int64_t samples,
                          const QuantizeOptions& options) {
  // A GELU that is spelled out shows its bound only as one operator. The rewrite keeps the ids.
  Graph merged = graph;
  Remarks unheard;
  passes::merge_activations(merged, unheard);
  const std::vector<double> bounds = lower_bounds(merged);
  auto importance = channel_importance(graph, map, statistics);
  // A value without gains is a region of its own, with one channel.
  std::map<std::pair<bool, std::size_t>, std::vector<ValueId>> regions;
  for (const auto& [value, seen] : statistics)
    if (std::ranges::max(seen.largest) > 0)
      regions[{seen.axis.has_value(), seen.axis ? map.region(value) : index_of(value)}].push_back(
          value);

  Equalization result{std::vector<double>(map.channel_limit(), 1)};
  for (const auto& [key, values] : regions) {
    const bool can_have_gains = key.first;
    std::map<std::size_t, std::size_t> places;  // By the channel's number.
    std::vector<Member> members;
    for (const ValueId value : values) {
      Member& member = members.emplace_back(member_for(graph, value, statistics.at(value),
                                                       std::move(importance.at(value)),
                                                       bounds[index_of(value)], options));
      for (const std::size_t number :
           can_have_gains ? map.channels(value) : std::vector<std::size_t>{0})
        member.places.push_back(places.try_emplace(number, places.size()).first->second);
    }
    const Channelwise gains = Region(std::move(members), places.size(), samples, options)
                                  .choose(can_have_gains, result.hints);
    for (const auto& [number, place] : places)
      if (can_have_gains) result.gains[number] = gains[place];
  }
  return result;
}

}  // namespace qfuse::quantizer
