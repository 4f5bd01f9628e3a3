#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

#include "cuda/tune/tuner.h"

namespace qfuse::cuda {

/// Picks flexible tactics for a model's layers, as few for each as its sizes need. What was timed
/// for the built size goes before the cost model's favourites.
class FlexibleTactics {
 public:
  FlexibleTactics(const plan::Plan& built, std::span<const Choice> choices, const Target& target);

  /// For a plan of another size. Its layers that the size has not changed keep their built tactics,
  /// flexible or not.
  void keep_unchanged(const plan::Plan& other);

  /// Picks a further one unless an earlier pick suits the layer. Returns whether any does.
  bool cover(const plan::Layer& layer);

  /// The picks for the layer with this key_without_sizes(), the best first.
  const Tactics& of(const std::string& key) { return picked_[key]; }

 private:
  Target target_;
  std::map<std::string, std::string> built_shapes_;  ///< Their describe_sample().
  std::map<std::string, std::int64_t> built_rows_;
  std::map<std::string, Tactics> timed_;
  std::map<std::string, Tactics> picked_;
};

}  // namespace qfuse::cuda
