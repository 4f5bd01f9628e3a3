#pragma once

#include <span>
#include <string>
#include <vector>

#include "qfuse/evaluate.h"
#include "quantize/data/samples.h"

namespace qfuse::quantizer {

/// Gathers the figures of one output, a batch at a time.
class OutputMeter {
 public:
  /// With `discounts_shifts`, an error that all of a sample's class scores share is measured
  /// against their size and not their spread. A softmax does not see it.
  explicit OutputMeter(std::string name, bool discounts_shifts = false)
      : name_(std::move(name)), discounts_shifts_(discounts_shifts) {}

  /// `reference` may be null. A tensor whose first axis is not the batch counts as one sample.
  /// Returns the sum of the squared differences.
  double add(const Batch& batch, const Tensor& output, const Tensor* reference);

  OutputError figures() const;

 private:
  struct Difference {
    std::int64_t sample = 0;
    double squares = 0;  ///< Of the output less the reference.
    // Of the reference.
    double count = 0;
    double mean = 0;
    double spread = 0;  ///< The squares around the mean.
  };

  struct Hits {
    std::int64_t samples = 0;
    std::int64_t first = 0;
    std::int64_t among_five = 0;
    std::int64_t classes = 0;

    void add(std::span<const double> scores, std::int64_t label, bool is_index);
    std::optional<Accuracy> accuracy() const;
  };

  void compare(std::span<const double> output, std::span<const double> reference,
               std::int64_t sample, bool is_vector, bool has_cosine);
  std::vector<double> spreads() const;

  std::string name_;
  bool discounts_shifts_;
  std::vector<Difference> differences_;
  std::vector<double> cosines_;
  std::vector<double> agreements_;
  std::int64_t labelled_ = 0;
  Hits hits_;
  Hits reference_hits_;
};

/// Empty unless the accuracy is little better than guessing. Otherwise a message that says so.
std::string doubt_about_labels(const Accuracy& accuracy);

}  // namespace qfuse::quantizer
