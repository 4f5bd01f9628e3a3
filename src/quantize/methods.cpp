#include "quantize/methods.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/elements.h"
#include "core/error.h"
#include "core/float8.h"
#include "quantize/encoding.h"

namespace qfuse::quantizer {
namespace {

using Bins = std::vector<Histogram::Bin>;

double percentile_of(const Bins& bins, double percentile) {
  double allowed = 0;
  for (const Histogram::Bin& bin : bins) allowed += bin.count;
  allowed *= 1 - percentile / 100;
  auto bin = bins.end() - 1;
  for (; bin != bins.begin() && bin->count <= allowed; --bin) allowed -= bin->count;
  return bin->highest;
}

/// Sums over the magnitudes from some point on.
class Tails {
 public:
  struct Moments {
    double count = 0;
    double sum = 0;
    double squares = 0;
  };

  explicit Tails(const Bins& bins) : middles_(bins.size()), tails_(bins.size() + 1) {
    for (std::size_t i = bins.size(); i-- > 0;) {
      const double x = middles_[i] = (bins[i].lowest + bins[i].highest) / 2;
      const Moments& rest = tails_[i + 1];
      const double count = bins[i].count;
      tails_[i] = {rest.count + count, rest.sum + count * x, rest.squares + count * x * x};
    }
  }

  const Moments& from(double magnitude) const {
    return tails_[std::ranges::lower_bound(middles_, magnitude) - middles_.begin()];
  }

 private:
  std::vector<double> middles_;
  std::vector<Moments> tails_;
};

/// Between the codes around `magnitude`.
double step_at(const Encoding& encoding, double magnitude) {
  if (!is_float8(encoding.type)) return encoding.scale;
  return float8_step(encoding.type, static_cast<float>(magnitude / encoding.scale)) *
         static_cast<double>(encoding.scale);
}

/// Of what rounds to zero, what saturates, and what lies evenly between two codes.
double squared_error(const Tails& tails, const Encoding& encoding) {
  const double range = encoding.range();
  const double smallest = step_at(encoding, 0) / 2;
  const Tails::Moments& beyond = tails.from(range);
  double error = tails.from(0).squares - tails.from(smallest).squares;
  error += beyond.squares - 2 * range * beyond.sum + range * range * beyond.count;
  for (double start = smallest; start < range; start *= 2) {
    const double count = tails.from(start).count - tails.from(std::min(2 * start, range)).count;
    error += count * std::pow(step_at(encoding, 1.5 * start), 2) / 12;
  }
  return error;
}

constexpr int kEvenBins = 2048;

/// The counts in bins of equal width, from 0 to the largest magnitude.
std::vector<double> even_bins(const Bins& bins) {
  std::vector<double> even(kEvenBins);
  const double width = bins.back().highest / kEvenBins;
  for (const Histogram::Bin& bin : bins) {
    const double start = bin.lowest / width;
    const double end = bin.highest / width;
    const int first = std::min(static_cast<int>(start), kEvenBins - 1);
    const int last = std::min(static_cast<int>(end), kEvenBins - 1);
    for (int i = first; i <= last; ++i) {
      const double overlap = std::min<double>(end, i + 1) - std::max<double>(start, i);
      even[i] += first == last ? bin.count : bin.count * overlap / (end - start);
    }
  }
  // What is almost zero would otherwise outweigh all the rest.
  even[0] = std::min(even[0], even[1]);
  return even;
}

/// The Kullback-Leibler divergence, times the count, between the first `kept` bins, with the others
/// saturated into the last, and what their codes can tell of them.
double divergence(const std::vector<double>& even, int kept, const Encoding& encoding) {
  const double codes_per_bin = encoding.range() / encoding.scale / kept;
  const auto code_of = [&](int bin) {
    const auto exact = static_cast<float>((bin + 0.5) * codes_per_bin);
    return is_float8(encoding.type) ? round_to_float8(encoding.type, exact) : std::floor(exact);
  };
  double saturated = 0;
  for (int i = kept; i < kEvenBins; ++i) saturated += even[i];
  const auto count_in = [&](int bin) { return even[bin] + (bin == kept - 1 ? saturated : 0); };

  double sum = 0;
  for (int first = 0, end = 0; first < kept; first = end) {
    const float code = code_of(first);
    double total = 0;
    int occupied = 0;
    for (; end < kept && code_of(end) == code; ++end) {
      total += even[end];
      occupied += count_in(end) > 0 ? 1 : 0;
    }
    // A code that only saturated values reach counts as almost, not wholly, impossible.
    const double guess = std::max(total / std::max(occupied, 1), 1e-4);
    for (int i = first; i < end; ++i)
      if (count_in(i) > 0) sum += count_in(i) * std::log(count_in(i) / guess);
  }
  return sum;
}

/// The first of the `count` candidates that has the least cost.
int cheapest(int count, const auto& cost_of) {
  int best = 0;
  double least = std::numeric_limits<double>::infinity();
  for (int candidate = 0; candidate < count; ++candidate) {
    if (const double cost = cost_of(candidate); cost < least) {
      least = cost;
      best = candidate;
    }
  }
  return best;
}

double least_squares_range(const Bins& bins, double lowest, const QuantizeOptions& options) {
  constexpr int kCandidatesPerOctave = 32;
  constexpr int kOctaves = 8;
  const Tails tails(bins);
  const auto range_of = [&](int candidate) {
    return bins.back().highest * std::exp2(-1.0 * candidate / kCandidatesPerOctave);
  };
  return range_of(cheapest(kOctaves * kCandidatesPerOctave, [&](int candidate) {
    return squared_error(tails, encoding_for(range_of(candidate), lowest, options));
  }));
}

/// Pixels with few levels are exact in FP8 if the scale is a power of two, which the smooth
/// estimate of squared_error() cannot see.
double or_power_of_two(double range, const Bins& bins, DType type) {
  const double largest = largest_float8(type);
  const std::array ranges{range,
                          largest * std::exp2(std::ceil(std::log2(bins.back().highest / largest)))};
  return ranges[cheapest(2, [&](int candidate) {
    const double scale = ranges[candidate] / largest;
    double error = 0;
    for (const Histogram::Bin& bin : bins) {
      const double rounded = scale * round_to_float8(type, static_cast<float>(bin.lowest / scale));
      error += bin.count * std::pow(rounded - bin.lowest, 2);
    }
    return error;
  })];
}

double least_divergence_range(const Bins& bins, double lowest, const QuantizeOptions& options) {
  constexpr int kStride = 16;
  constexpr int kFewestBins = 256;  // One for each code.
  const std::vector<double> even = even_bins(bins);
  const auto kept_by = [](int candidate) { return kEvenBins - candidate * kStride; };
  const auto range_of = [&](int candidate) {
    return bins.back().highest * kept_by(candidate) / kEvenBins;
  };
  return range_of(cheapest((kEvenBins - kFewestBins) / kStride + 1, [&](int candidate) {
    return divergence(even, kept_by(candidate), encoding_for(range_of(candidate), lowest, options));
  }));
}

}  // namespace

double choose_range(const Histogram& histogram, double lowest, const QuantizeOptions& options) {
  using Method = QuantizeOptions::Method;
  const Bins bins = histogram.bins();
  if (bins.empty()) return 0;
  switch (options.method) {
    case Method::minmax: return histogram.largest();
    case Method::percentile: return percentile_of(bins, options.percentile);
    case Method::entropy: return least_divergence_range(bins, lowest, options);
    case Method::mse: {
      const double range = least_squares_range(bins, lowest, options);
      const DType type = encoding_for(range, lowest, options).type;
      return is_float8(type) ? or_power_of_two(range, bins, type) : range;
    }
  }
  bug("an unknown calibration method");
}

}  // namespace qfuse::quantizer
