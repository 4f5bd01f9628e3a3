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
  explicit OutputMeter(std::string name) : name_(std::move(name)) {}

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

    void add(std::span<const double> scores, std::int64_t label, bool is_index);
    std::optional<Accuracy> accuracy() const;
  };

  void compare(std::span<const double> output, std::span<const double> reference,
               std::int64_t sample, bool has_cosine);
  std::vector<double> spreads() const;

  std::string name_;
  std::vector<Difference> differences_;
  std::vector<double> cosines_;
  std::vector<double> agreements_;
  std::int64_t labelled_ = 0;
  Hits hits_;
  Hits reference_hits_;
};

}  // namespace qfuse::quantizer
