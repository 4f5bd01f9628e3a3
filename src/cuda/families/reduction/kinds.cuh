#pragma once

/// In the order of plan::Reduction::Kind.
enum class Kind {
  sum,
  sum_of_magnitudes,
  sum_of_squares,
  product,
  log_sum_exp,
  expected_index,
  maximum,
  minimum,
  first_maximum,
  last_maximum,
  first_minimum,
  last_minimum,
  softmax,
  log_softmax,
  standardize,
  moments,
  mean_and_gain,
};

constexpr Kind kKind = Kind(kKindNumber);
