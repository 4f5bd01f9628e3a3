#include "cuda/tune/tactic_timer.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "cuda/families/families.h"

namespace qfuse::cuda {
namespace {

/// How many of the sorted timings are so close to the first that noise may have ordered them.
std::size_t count_close(const std::vector<TimedTactic>& field) {
  constexpr double kNoisyShare = 0.15;
  constexpr double kMostNoiseUs = 20;
  return std::ranges::count_if(field, [&](const TimedTactic& entry) {
    const double best = field.front().microseconds;
    return entry.microseconds - best <= std::min(kNoisyShare * best, kMostNoiseUs);
  });
}

}  // namespace

TacticTimer::TacticTimer(const Toolchain& toolchain, const plan::Layer& layer, Tactics tactics)
    : toolchain_(toolchain),
      layer_(layer),
      tactics_(std::move(tactics)),
      verifier_(layer, toolchain.target) {}

std::vector<std::string> TacticTimer::sources() const {
  std::vector<std::string> texts = verifier_.sources();
  for (const auto& tactic : tactics_) texts.push_back(tactic->source(layer_));
  return texts;
}

std::string TacticTimer::key_of(const Tactic& tactic) const {
  return cubin_key(tactic.source(layer_), toolchain_.target);
}

void TacticTimer::report(const Tactic& tactic, std::string_view fault) const {
  const std::string message =
      formatted("'{}' is not used for layer '{}', which is a bug in qfuse: {}", tactic.name(),
                layer_.name, fault);
  if (std::getenv("QFUSE_STRICT") != nullptr) fail("{}", message);
  if (toolchain_.warn) toolchain_.warn(message);
}

LoadedLayer TacticTimer::load(const Device& device,
                              const std::shared_ptr<const Tactic>& tactic) const {
  return {device, layer_, tactic, toolchain_.cache->find(key_of(*tactic)).value()};
}

bool TacticTimer::admits(const Device& device, const LoadedLayer& loaded, Scratch& scratch) const {
  try {
    const auto fault = verifier_.find_fault(toolchain_, device, loaded, scratch);
    if (fault) report(loaded.tactic(), *fault);
    return !fault;
  } catch (const LaunchRefused&) {
    return false;
  }
}

std::vector<TimedTactic> TacticTimer::run(
    const Device& device, Stopwatch& stopwatch,
    const std::map<std::string, std::string>& compiler_messages) const {
  constexpr std::size_t kMostFinalists = 4;
  std::vector<TimedTactic> field;
  // Loading takes longer than most timings, so those that may run again stay loaded.
  std::map<std::shared_ptr<const Tactic>, LoadedLayer> kept;
  const auto loaded = [&](const std::shared_ptr<const Tactic>& tactic) -> const LoadedLayer& {
    if (!kept.contains(tactic)) kept.emplace(tactic, load(device, tactic));
    return kept.at(tactic);
  };
  const auto enter = [&](const std::shared_ptr<const Tactic>& tactic) {
    try {
      field.push_back({tactic, stopwatch.time(layer_, loaded(tactic), 3)});
    } catch (const LaunchRefused&) {
      return;
    }
    std::ranges::stable_sort(field, {}, &TimedTactic::microseconds);
    if (field.size() > kMostFinalists) kept.erase(field[kMostFinalists].tactic);
  };

  for (const auto& tactic : tactics_) {
    const auto message = compiler_messages.find(key_of(*tactic));
    if (message == compiler_messages.end())
      enter(tactic);
    else
      report(*tactic, message->second);
  }
  const auto finalists = std::span(field).first(std::min(kMostFinalists, count_close(field)));
  if (finalists.size() > 1)
    for (TimedTactic& entry : finalists)
      entry.microseconds = stopwatch.time(layer_, loaded(entry.tactic), 9);
  std::ranges::stable_sort(finalists, {}, &TimedTactic::microseconds);

  for (; !field.empty(); field.erase(field.begin()))
    if (admits(device, loaded(field.front().tactic), stopwatch.outputs())) return field;
  if (const auto plain = plain_tactic(layer_, toolchain_.target)) enter(plain);
  return field;
}

}  // namespace qfuse::cuda
