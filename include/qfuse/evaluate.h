#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "qfuse/data.h"
#include "qfuse/engine.h"

namespace qfuse {

/// The shares of the samples whose label has the best score, and one of the five best.
struct Accuracy {
  double top1 = 0;
  double top5 = 0;
  std::int64_t classes = 0;  ///< 0 if the output is a class, and not scores.
};

/// How far one output is from a reference model's. All figures are fractions, not percentages.
/// Without a reference, only `accuracy` is known.
struct OutputError {
  std::string name;
  /// The L2 norm of the differences, over that of the reference less each sample's mean. No sample
  /// weighs more than three typical ones.
  double error = 0;
  /// The same for single samples: the median, and the largest.
  double typical_error = 0;
  double worst_error = 0;
  std::int64_t worst_sample = 0;  ///< Its place in the data, from 1.

  /// For one vector a sample, the share of samples with the reference's largest element. For
  /// integers, the share of equal elements.
  std::optional<double> agreement;
  /// For floats, the cosine between each sample and its reference: the mean, and the smallest.
  std::optional<double> cosine;
  std::optional<double> worst_cosine;

  /// For class scores, if the data has labels.
  std::optional<Accuracy> accuracy;
  std::optional<Accuracy> reference_accuracy;
};

struct Evaluation {
  std::int64_t samples = 0;
  bool has_reference = false;
  std::vector<OutputError> outputs;
};

using ModelOrEngine = std::variant<Model, Engine>;

/// Runs `model` on the data, and compares its outputs with those of `reference`, with the data's
/// labels, or with both. The data is in the model's own types and order, whatever an engine's
/// formats. A Model is built with `options`; a reference takes only their device, and runs in its
/// own precision.
Evaluation evaluate(const ModelOrEngine& model, const std::optional<ModelOrEngine>& reference,
                    const CalibrationData& data, const Options& options = {});

std::string to_string(const Evaluation& evaluation);
std::string to_json(const Evaluation& evaluation);

}  // namespace qfuse
