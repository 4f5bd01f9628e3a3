#include "quantize/statistics.h"

#include <algorithm>
#include <cmath>

#include "quantize/data/outliers.h"
#include "quantize/numbers.h"

namespace qfuse::quantizer {
namespace {

/// Of one tensor, by channel.
struct Totals {
  Totals(const Tensor& tensor, const ChannelRuns& runs)
      : lowest(runs.channels), highest(runs.channels), sums(runs.channels), squares(runs.channels) {
    const float* x = tensor.values<float>().data();
    for (std::int64_t block = 0; block < runs.blocks; ++block) {
      for (std::int64_t channel = 0; channel < runs.channels; ++channel, x += runs.length) {
        float least = lowest[channel];
        float most = highest[channel];
        double sum = 0;
        double square_sum = 0;
#pragma omp simd reduction(min : least) reduction(max : most) reduction(+ : sum, square_sum)
        for (std::int64_t i = 0; i < runs.length; ++i) {
          least = x[i] < least ? x[i] : least;
          most = x[i] > most ? x[i] : most;
          sum += x[i];
          square_sum += square(x[i]);
        }
        lowest[channel] = least;
        highest[channel] = most;
        sums[channel] += sum;
        squares[channel] += square_sum;
      }
    }
  }

  std::vector<float> lowest;
  std::vector<float> highest;
  std::vector<double> sums;
  std::vector<double> squares;
};

}  // namespace

ChannelRuns::ChannelRuns(const Shape& shape, ChannelAxis axis) : length(element_count(shape)) {
  if (!axis) return;
  const auto place = shape.end() + *axis;
  blocks = element_count({shape.begin(), place});
  channels = *place;
  length = element_count({place + 1, shape.end()});
}

std::vector<double> channel_means(const Tensor& tensor, ChannelAxis axis) {
  const ChannelRuns runs(tensor.shape(), axis);
  std::vector<double> means = Totals(tensor, runs).sums;
  for (double& mean : means) mean /= static_cast<double>(runs.blocks * runs.length);
  return means;
}

bool Observer::add(const Tensor& tensor) {
  const ChannelRuns runs(tensor.shape(), axis_);
  const Totals totals(tensor, runs);
  channels_.resize(runs.channels);
  count_ += static_cast<double>(runs.blocks * runs.length);
  float batch_peak = 0;
  for (std::int64_t i = 0; i < runs.channels; ++i) {
    if (!std::isfinite(totals.squares[i])) return false;
    Channel& channel = channels_[i];
    Peak peak{std::max(totals.highest[i], -totals.lowest[i]),
              static_cast<std::uint32_t>(batch_peaks_.size())};
    batch_peak = std::max(batch_peak, peak.magnitude);
    for (Peak& held : channel.peaks)
      if (peak.magnitude > held.magnitude) std::swap(peak, held);
    channel.lowest = std::min(channel.lowest, totals.lowest[i]);
    channel.sum += totals.sums[i];
    channel.squares += totals.squares[i];
  }
  batch_peaks_.push_back(batch_peak);
  return true;
}

Statistics Observer::statistics() const {
  const float limit = ordinary_peak(batch_peaks_);
  Statistics result{.axis = axis_, .count = count_, .typical_peak = median_of(batch_peaks_)};
  for (const float peak : batch_peaks_) result.is_outlier.push_back(peak > limit);
  for (const Channel& channel : channels_) {
    std::vector<float> ordinary;
    for (const Peak& peak : channel.peaks)
      if (!result.is_outlier[peak.batch]) ordinary.push_back(peak.magnitude);
    ordinary.resize(2, std::min(channel.peaks.back().magnitude, limit));
    result.largest.push_back(ordinary[0]);
    constexpr float kUnseenFactor = 2.5;  // A lone batch shows nothing of how far the next reaches.
    result.second.push_back(batch_peaks_.size() == 1 ? ordinary[0] / kUnseenFactor : ordinary[1]);
    result.lowest.push_back(channel.lowest);
    const double mean = result.mean.emplace_back(channel.sum / count_);
    result.variance.push_back(std::max(channel.squares / count_ - square(mean), 0.0));
  }
  return result;
}

}  // namespace qfuse::quantizer
