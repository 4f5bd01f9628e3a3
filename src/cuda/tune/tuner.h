#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cuda/families/families.h"
#include "cuda/toolchain.h"
#include "cuda/tune/shortlist.h"
#include "cuda/tune/stopwatch.h"
#include "cuda/tune/tactic_timer.h"

namespace qfuse::cuda {

/// The tactic for one layer.
struct Choice {
  std::shared_ptr<const Tactic> tactic;  ///< Null if no family applies.
  double microseconds = 0;
  bool timed = false;  ///< Or else estimated.
  std::string note;    ///< Why no fast family applies, if none does.
  std::string remedy;

  /// The cache entry that repeats this choice.
  std::string key;
  std::string record;

  std::vector<TimedTactic> runners_up;  ///< The other tactics that were timed, the fastest first.
};

/// Chooses tactics: by timing the cost model's favourites, or without a device by the model alone.
class Tuner {
 public:
  Tuner(Toolchain toolchain, std::optional<Device> device, Effort effort = Effort::normal,
        Stopwatch::Setting setting = Stopwatch::Setting::in_network);

  /// It then also times the layers for which the cache holds the cost model's choice.
  void ignore_estimates() { recalls_estimates_ = false; }

  /// Tells it the unfused layers of a network. While the result lives, choose() weighs a layer
  /// against that whole network, and cores that it leaves idle compile for these layers.
  [[nodiscard]] std::shared_ptr<void> prepare(std::span<const plan::Layer* const> layers);

  /// Layers that differ only in their constants are tuned once.
  std::vector<Choice> choose(std::span<const plan::Layer* const> layers);

 private:
  struct Search;
  struct Network;
  using Searches = std::map<std::string, Search>;

  Searches start_searches(std::span<const plan::Layer* const> layers, Network& network) const;
  void look_up(Search& search, const std::string& shape) const;
  TacticTimer timer_for(const Search& search, const Network& network) const;
  std::string key_for(const std::string& problem, Effort effort) const;
  bool recall(Search& search, const std::string& key) const;
  bool recall_timing(Search& search, const std::string& problem) const;
  void time_all(const std::vector<Search*>& searches, Network& network) const;

  Toolchain toolchain_;
  std::optional<Device> device_;
  Effort effort_;
  Stopwatch::Setting setting_;
  bool recalls_estimates_ = true;
  std::weak_ptr<Network> prepared_;
};

}  // namespace qfuse::cuda
