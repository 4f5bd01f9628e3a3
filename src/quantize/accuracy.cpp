#include "quantize/accuracy.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/elements.h"
#include "core/error.h"
#include "qfuse/layout.h"
#include "quantize/numbers.h"

namespace qfuse::quantizer {
namespace {

std::int64_t best_of(std::span<const double> scores) {
  return std::ranges::max_element(scores) - scores.begin();
}

double dot(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double relative(double squares, double spread) {
  if (std::isnan(squares)) return HUGE_VAL;
  return squares == 0 ? 0 : std::sqrt(squares / spread);
}

/// Models rule a class out with a huge negative score, which would drown all the others.
double highest_masked(std::span<const double> scores) {
  constexpr double kDistance = 50;  // times that from the median to the best
  std::vector<double> numbers;
  std::ranges::copy_if(scores, std::back_inserter(numbers),
                       [](double x) { return std::isfinite(x); });
  if (numbers.empty()) return -HUGE_VAL;
  const double median = median_of(numbers);
  const double best = std::ranges::max(numbers);
  return best > median ? median - kDistance * (best - median) : -HUGE_VAL;
}

}  // namespace

void OutputMeter::Hits::add(std::span<const double> scores, std::int64_t label, bool is_index) {
  std::int64_t better = scores.front() == static_cast<double>(label) ? 0 : INT64_MAX;
  if (!is_index) {
    better = 0;
    // Of equal scores the earlier wins, as in ArgMax, and a NaN never does.
    for (std::int64_t i = 0; i < std::ssize(scores); ++i)
      better += !(scores[i] < scores[label] || (scores[i] == scores[label] && i >= label)) ? 1 : 0;
  }
  classes = is_index ? 0 : std::ssize(scores);
  ++samples;
  first += better == 0 ? 1 : 0;
  among_five += better < 5 ? 1 : 0;
}

std::optional<Accuracy> OutputMeter::Hits::accuracy() const {
  if (samples == 0) return std::nullopt;
  const auto all = static_cast<double>(samples);
  return Accuracy{static_cast<double>(first) / all, static_cast<double>(among_five) / all, classes};
}

double OutputMeter::add(const Batch& batch, const Tensor& output, const Tensor* reference) {
  const Shape& shape = output.shape();
  if (reference && reference->shape() != shape)
    fail("the output '{}' is {}, but the reference's is {}", name_, to_string(shape),
         to_string(reference->shape()));
  if (output.size() == 0) return 0;
  const bool has_rows = batch.size == 1 || (!shape.empty() && shape.front() == batch.size);
  const std::int64_t length = has_rows ? output.size() / batch.size : output.size();
  const bool is_float = is_half_or_single(output.type()) || is_float8(output.type());
  const bool is_vector =
      is_float && has_rows && length > 1 && std::ranges::count(shape, length) > 0;
  const bool is_index = !is_float && has_rows && length == 1;

  const std::vector<double> all = to_doubles(output);
  const std::vector<double> all_wanted = reference ? to_doubles(*reference) : all;
  double squares = 0;
  for (std::size_t row = 0; row < (has_rows ? batch.samples.size() : 1); ++row) {
    const auto got = std::span(all).subspan(row * length, length);
    const auto wanted = std::span(all_wanted).subspan(row * length, length);
    const auto& [number, label] = batch.samples[row];
    if (label && (is_index || (is_vector && *label >= 0 && *label < length))) {
      hits_.add(got, *label, is_index);
      if (reference) reference_hits_.add(wanted, *label, is_index);
    }
    labelled_ += label ? 1 : 0;
    if (!reference) continue;
    compare(got, wanted, number, is_vector, is_float && length > 1);
    squares += differences_.back().squares;
    if (is_vector) agreements_.push_back(best_of(got) == best_of(wanted) ? 1 : 0);
    if (!is_float)
      agreements_.push_back(std::inner_product(got.begin(), got.end(), wanted.begin(), 0.0,
                                               std::plus{}, std::equal_to{}) /
                            static_cast<double>(length));
  }
  return std::isnan(squares) ? HUGE_VAL : squares;
}

void OutputMeter::compare(std::span<const double> output, std::span<const double> reference,
                          std::int64_t sample, bool is_vector, bool has_cosine) {
  const double masked = is_vector ? highest_masked(reference) : -HUGE_VAL;
  std::vector<double> got;
  std::vector<double> wanted;
  for (std::size_t i = 0; i < output.size(); ++i) {
    const bool both_nan = std::isnan(output[i]) && std::isnan(reference[i]);
    const bool both_masked = reference[i] <= masked && output[i] <= masked;
    if (both_nan || both_masked || (reference[i] == HUGE_VAL && output[i] == HUGE_VAL)) continue;
    got.push_back(output[i]);
    wanted.push_back(reference[i]);
  }
  Difference difference{
      .sample = sample, .count = static_cast<double>(wanted.size()), .mean = mean_of(wanted)};
  // Fewer numbers are more likely a box or a pose than class scores.
  constexpr std::size_t kFewestClasses = 8;
  const bool may_shift = discounts_shifts_ && is_vector && got.size() >= kFewestClasses;
  const double shift = may_shift ? mean_of(got) - difference.mean : 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    difference.squares += square(got[i] - wanted[i] - shift);
    difference.spread += square(wanted[i] - difference.mean);
  }
  // The spread of a constant output is only rounding.
  constexpr double kLeastSpreadOverMean = 1e-5;
  if (difference.spread > 0)
    difference.spread = std::max(difference.spread,
                                 difference.count * square(kLeastSpreadOverMean * difference.mean));
  if (shift != 0 && difference.spread > 0)
    difference.squares += square(shift) * difference.spread /
                          (difference.spread / difference.count + square(difference.mean));
  if (!std::isfinite(difference.spread))
    difference = {.sample = sample, .squares = NAN, .count = 1};
  differences_.push_back(difference);
  if (!has_cosine) return;
  const double cosine = dot(got, wanted) / std::sqrt(dot(got, got) * dot(wanted, wanted));
  cosines_.push_back(difference.squares == 0 ? 1 : std::isnan(cosine) ? 0 : cosine);
}

/// A sample of one number has no spread of its own. That between the samples takes its place, and
/// failing that the number itself.
std::vector<double> OutputMeter::spreads() const {
  std::vector<double> means;
  for (const Difference& one : differences_) means.push_back(one.mean);
  const double centre = mean_of(means);
  for (double& mean : means) mean = square(mean - centre);
  const double between = mean_of(means);
  std::vector<double> spreads;
  for (const Difference& one : differences_)
    spreads.push_back(one.spread > 0 ? one.spread
                                     : one.count * (between > 0 ? between : square(centre)));
  return spreads;
}

OutputError OutputMeter::figures() const {
  OutputError result{.name = name_};
  // Labels beyond its length show that an output is not the class scores.
  if (hits_.samples == labelled_) {
    result.accuracy = hits_.accuracy();
    result.reference_accuracy = reference_hits_.accuracy();
  }
  if (!agreements_.empty()) result.agreement = mean_of(agreements_);
  if (!cosines_.empty()) {
    result.cosine = mean_of(cosines_);
    result.worst_cosine = std::ranges::min(cosines_);
  }
  if (differences_.empty()) return result;

  constexpr double kHeaviest = 3;    // times the typical norm
  constexpr double kLightest = 0.1;  // likewise, for the error of one sample
  const std::vector<double> own = spreads();
  const double typical = median_of(own);
  double squares = 0;
  double spread = 0;
  std::vector<double> errors;
  for (std::size_t i = 0; i < own.size(); ++i) {
    const double most = square(kHeaviest) * typical;
    const double weight = typical > 0 && own[i] > most ? most / own[i] : 1;
    squares += weight * differences_[i].squares;
    spread += weight * own[i];
    errors.push_back(
        relative(differences_[i].squares, std::max(own[i], square(kLightest) * typical)));
  }
  const auto worst = std::ranges::max_element(errors);
  result.error = relative(squares, spread);
  result.typical_error = median_of(errors);
  result.worst_error = *worst;
  result.worst_sample = differences_[worst - errors.begin()].sample;
  return result;
}

std::string doubt_about_labels(const Accuracy& accuracy) {
  constexpr double kLeastSkill = 0.15;  // of the way from guessing to knowing
  const double chance = accuracy.classes > 0 ? 1 / static_cast<double>(accuracy.classes) : 0;
  if (accuracy.top1 >= chance + kLeastSkill * (1 - chance)) return {};
  return formatted(
      "top-1 accuracy is {:.1f}%, which is little better than guessing\n"
      "  help: check that the labels are in the order of the samples, and that the samples are "
      "prepared as for the model's training",
      100 * accuracy.top1);
}

}  // namespace qfuse::quantizer
