#include "cuda/tune/tactic_timer.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "cuda/families/families.h"

namespace qfuse::cuda {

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

bool TacticTimer::admits(const Device& device, const std::shared_ptr<const Tactic>& tactic) const {
  try {
    const auto fault = verifier_.find_fault(toolchain_, device, load(device, tactic));
    if (fault) report(*tactic, *fault);
    return !fault;
  } catch (const LaunchRefused&) {
    return false;
  }
}

std::vector<TimedTactic> TacticTimer::run(
    const Device& device, Stopwatch& stopwatch,
    const std::map<std::string, std::string>& compiler_messages) const {
  std::vector<TimedTactic> field;
  const auto race = [&](std::size_t places, int replays) {
    const auto best = std::span(field).first(std::min(places, field.size()));
    for (TimedTactic& entry : best) try {
        entry.microseconds = stopwatch.time(layer_, load(device, entry.tactic), replays);
      } catch (const LaunchRefused&) {
        entry.tactic = nullptr;
      }
    std::ranges::stable_sort(best, {}, &TimedTactic::microseconds);
    std::erase_if(field, [](const TimedTactic& entry) { return !entry.tactic; });
  };

  for (const auto& tactic : tactics_) {
    const auto message = compiler_messages.find(key_of(*tactic));
    if (message == compiler_messages.end())
      field.push_back({tactic});
    else
      report(*tactic, message->second);
  }
  race(field.size(), 3);
  if (field.size() > 1) race(4, 9);

  for (; !field.empty(); field.erase(field.begin()))
    if (admits(device, field.front().tactic)) return field;
  if (const auto plain = plain_tactic(layer_, toolchain_.target)) field.push_back({plain});
  race(1, 3);
  return field;
}

}  // namespace qfuse::cuda
