#include "cuda/tune/network_timer.h"

#include <algorithm>
#include <map>
#include <sstream>
#include <utility>

#include "cuda/tune/random_arena.h"

namespace qfuse::cuda {
namespace {

constexpr std::size_t kFewestLayers = 6;
constexpr std::size_t kMostChallengers = 8;
/// Neighbours change a layer's time by a few microseconds, which only a short one notices.
constexpr double kLongestLayerUs = 200;
constexpr double kMostBehindUs = 4;
/// Below this, a gain is the clock's noise.
constexpr double kLeastGainUs = 0.2;
/// The layers before a group fill L2, and the one after it shows how well it overlaps.
constexpr std::size_t kLayersBefore = 2;
constexpr std::size_t kLayersAfter = 1;
constexpr double kMicrosecondsPerTiming = 4000;

/// Layers of one shape, which keep one tactic: together they stand out of the noise.
struct Group {
  std::vector<std::size_t> layers;
  std::vector<TimedTactic> alternatives;
};

std::vector<Group> find_groups(const std::vector<Choice>& choices) {
  std::vector<Group> groups;
  std::map<std::string, std::size_t> group_of;
  for (std::size_t layer = 0; layer < choices.size(); ++layer) {
    const Choice& choice = choices[layer];
    const auto [entry, is_new] = group_of.try_emplace(choice.key, groups.size());
    if (is_new) groups.emplace_back();
    Group& group = groups[entry->second];
    group.layers.push_back(layer);
    if (!is_new || choice.microseconds > kLongestLayerUs) continue;
    for (const TimedTactic& other : choice.runners_up)
      if (group.alternatives.size() < kMostChallengers &&
          other.microseconds < choice.microseconds + kMostBehindUs)
        group.alternatives.push_back(other);
  }
  std::erase_if(groups, [](const Group& group) { return group.alternatives.empty(); });
  return groups;
}

class NetworkTimer {
 public:
  NetworkTimer(const Toolchain& toolchain, const Device& device, const plan::Plan& plan,
               const std::vector<Choice>& choices)
      : toolchain_(toolchain), device_(device), plan_(plan), arena_(device, plan) {
    for (const Choice& choice : choices) {
      kernels_.push_back(load(kernels_.size(), choice.tactic));
      tactics_.push_back(choice.tactic);
    }
  }

  void try_alternatives(const Group& group) {
    const std::size_t first = group.layers.front() - std::min(group.layers.front(), kLayersBefore);
    const std::size_t last = std::min(group.layers.back() + kLayersAfter, kernels_.size() - 1);
    const double roughly_us = std::max(arena_.time(kernels_, first, last, 1), 1.0);
    const int replays = std::clamp(static_cast<int>(kMicrosecondsPerTiming / roughly_us), 3, 15);
    const auto time = [&](const RandomArena::Kernels& kernels) {
      return arena_.time(kernels, first, last, replays);
    };

    double to_beat = time(kernels_);
    for (const TimedTactic& alternative : group.alternatives) {
      RandomArena::Kernels changed = kernels_;
      for (const std::size_t layer : group.layers) changed[layer] = load(layer, alternative.tactic);
      if (time(changed) + kLeastGainUs > to_beat) continue;
      // The GPU's clock drifts, so both run again, one right after the other.
      to_beat = time(kernels_);
      const double again = time(changed);
      if (again + kLeastGainUs > to_beat || !is_right(changed, group.layers.front())) continue;
      to_beat = again;
      kernels_ = std::move(changed);
      for (const std::size_t layer : group.layers) tactics_[layer] = alternative.tactic;
    }
  }

  const Tactics& tactics() const { return tactics_; }

 private:
  std::shared_ptr<const LoadedLayer> load(std::size_t layer,
                                          const std::shared_ptr<const Tactic>& tactic) const {
    const std::string source = tactic->source(plan_.layers[layer]);
    const auto cubins = compile_all({&source, 1}, toolchain_.target, *toolchain_.cache, nullptr);
    return std::make_shared<LoadedLayer>(device_, plan_.layers[layer], tactic, cubins.front());
  }

  bool is_right(const RandomArena::Kernels& kernels, std::size_t layer) {
    return TacticTimer(toolchain_, plan_.layers[layer], {})
        .admits(device_, *kernels[layer], scratch_);
  }

  const Toolchain& toolchain_;
  const Device& device_;
  const plan::Plan& plan_;
  RandomArena arena_;
  Scratch scratch_;
  RandomArena::Kernels kernels_;
  Tactics tactics_;
};

/// A cache can know a layer's timings and have lost their cubins.
void compile_alternatives(const Toolchain& toolchain, const plan::Plan& plan,
                          std::vector<Group>& groups) {
  const auto source_of = [&](const Group& group, const TimedTactic& alternative) {
    return alternative.tactic->source(plan.layers[group.layers.front()]);
  };
  std::vector<std::string> sources;
  for (const Group& group : groups)
    for (const TimedTactic& alternative : group.alternatives)
      sources.push_back(source_of(group, alternative));
  const auto faults =
      Compilation(sources, toolchain.target, *toolchain.cache).await(sources.size(), nullptr);
  for (Group& group : groups)
    std::erase_if(group.alternatives, [&](const TimedTactic& alternative) {
      return faults.contains(cubin_key(source_of(group, alternative), toolchain.target));
    });
}

/// A line for each layer, with its tactic's name.
std::string find_record(const Toolchain& toolchain, const Device& device, const plan::Plan& plan,
                        const std::vector<Choice>& choices, const std::string& key) {
  Cache& cache = *toolchain.cache;
  if (auto record = cache.find(key)) return *std::move(record);
  const auto pin = cache.pin();
  std::vector<Group> groups = find_groups(choices);
  if (groups.empty()) return "";
  compile_alternatives(toolchain, plan, groups);
  const FolderLock turn = cache.lock();
  if (auto record = cache.find(key)) return *std::move(record);

  NetworkTimer network_timer(toolchain, device, plan, choices);
  int done = 0;
  for (const Group& group : groups) {
    network_timer.try_alternatives(group);
    if (toolchain.progress)
      toolchain.progress("timing the network", ++done, static_cast<int>(groups.size()));
  }
  std::string record;
  for (const auto& tactic : network_timer.tactics()) record += tactic->name() + '\n';
  cache.store(key, record);
  return record;
}

}  // namespace

plan::KernelArchive retime_in_network(const Toolchain& toolchain, const Device& device,
                                      const plan::Plan& plan, std::vector<Choice>& choices) {
  if (choices.size() < kFewestLayers || !std::ranges::all_of(choices, &Choice::timed)) return {};
  std::string description;
  for (const Choice& choice : choices) description += choice.key + '\n';
  const std::string key = Cache::key(description, "network");
  const std::string record = find_record(toolchain, device, plan, choices, key);
  if (record.empty()) return {};

  std::istringstream lines(record);
  for (Choice& choice : choices) {
    std::string name;
    std::getline(lines, name);
    for (const TimedTactic& other : choice.runners_up) {
      if (other.tactic->name() != name) continue;
      choice.tactic = other.tactic;
      choice.microseconds = other.microseconds;
    }
  }
  return {{key, record}};
}

}  // namespace qfuse::cuda
