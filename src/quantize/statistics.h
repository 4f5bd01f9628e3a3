#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "qfuse/tensor.h"

namespace qfuse::quantizer {

/// The axis of a tensor's channels, counted from the end, where the last is -1. Without one, the
/// whole tensor is one channel.
using ChannelAxis = std::optional<std::int64_t>;

/// A float32 tensor as blocks, each of which has a run of consecutive elements for each channel.
struct ChannelRuns {
  ChannelRuns(const Shape& shape, ChannelAxis axis);

  std::int64_t blocks = 1;
  std::int64_t channels = 1;
  std::int64_t length = 1;
};

/// The mean of each channel of a float32 tensor.
std::vector<double> channel_means(const Tensor& tensor, ChannelAxis axis);

/// What a tensor held over all batches.
struct Statistics {
  ChannelAxis axis;
  // By channel.
  std::vector<double> largest;  ///< Magnitude, in the batches that are no outliers.
  std::vector<double> second;   ///< The same without the batch that had the largest.
  std::vector<double> lowest;
  std::vector<double> mean;
  std::vector<double> variance;

  double count = 0;              ///< Of each channel's elements.
  double typical_peak = 0;       ///< The median of the batches' largest magnitudes.
  std::vector<bool> is_outlier;  ///< By batch. See ordinary_peak().
};

/// Gathers those, a batch at a time.
class Observer {
 public:
  explicit Observer(ChannelAxis axis) : axis_(axis) {}

  /// False if the tensor holds a NaN or an infinity.
  bool add(const Tensor& tensor);

  Statistics statistics() const;

 private:
  struct Peak {
    float magnitude = 0;
    std::uint32_t batch = 0;
  };
  struct Channel {
    /// The largest first. There are spare ones, as some may turn out to be outliers.
    std::array<Peak, 4> peaks;
    float lowest = 0;
    double sum = 0;
    double squares = 0;
  };

  ChannelAxis axis_;
  std::vector<Channel> channels_;
  std::vector<float> batch_peaks_;
  double count_ = 0;
};

}  // namespace qfuse::quantizer
