#include "cuda/tune/branch_timer.h"

#include <algorithm>
#include <numeric>

#include "cuda/tune/random_arena.h"
#include "plan/memory/branches.h"

namespace qfuse::cuda {
namespace {

/// Planning branches takes a time that grows with the square of this.
constexpr std::size_t kMostBranchedLayers = 2000;
constexpr double kLayerThatFillsTheGpuUs = 15;
/// Branches must take at most this share of the time in one row.
constexpr double kShareWorthBranches = 0.98;
constexpr std::string_view kSideBySide = "side by side";

bool fits_memory(const plan::Plan& in_a_row, const plan::Plan& branched) {
  constexpr std::int64_t kBytesThatNobodyMisses = 16 << 20;
  const std::int64_t bytes = plan::plan_memory(in_a_row, in_a_row.batch).arena_bytes;
  return plan::plan_memory(branched, branched.batch).arena_bytes <=
         bytes + std::max(bytes / 2, kBytesThatNobodyMisses);
}

bool is_faster(const Toolchain& toolchain, const Device& device, const plan::Plan& in_a_row,
               const plan::Plan& branched, std::span<const Choice> choices) {
  constexpr int kReplays = 9;
  std::vector<std::string> sources;
  for (std::size_t i = 0; i < choices.size(); ++i)
    sources.push_back(choices[i].tactic->source(in_a_row.layers[i]));
  const auto cubins = compile_all(sources, toolchain.target, *toolchain.cache, nullptr);
  RandomArena::Kernels kernels;
  for (std::size_t i = 0; i < choices.size(); ++i)
    kernels.push_back(
        std::make_shared<LoadedLayer>(device, in_a_row.layers[i], choices[i].tactic, cubins[i]));

  const FolderLock turn = toolchain.cache->lock();
  const auto time = [&](const plan::Plan& plan) {
    return RandomArena(device, plan).time(kernels, 0, kernels.size() - 1, kReplays);
  };
  // The first run also raises the GPU's clock.
  const double before = time(in_a_row);
  const double side_by_side = time(branched);
  return side_by_side < kShareWorthBranches * std::min(before, time(in_a_row));
}

}  // namespace

std::optional<plan::Plan> with_branches(const plan::Plan& plan, std::span<const Choice> choices) {
  if (!plan.allows_branches || choices.size() > kMostBranchedLayers) return std::nullopt;
  std::vector<double> microseconds;
  for (const Choice& choice : choices) microseconds.push_back(choice.microseconds);
  plan::Plan branched = plan;
  plan::Branches branches = plan::find_branches(plan, microseconds, kLayerThatFillsTheGpuUs);
  branched.prerequisites = std::move(branches.prerequisites);
  if (branches.critical_path_us >=
          kShareWorthBranches * std::reduce(microseconds.begin(), microseconds.end()) ||
      !fits_memory(plan, branched))
    return std::nullopt;
  return branched;
}

plan::KernelArchive time_branches(const Toolchain& toolchain, const Device& device,
                                  plan::Plan& plan, std::span<const Choice> choices) {
  if (!std::ranges::all_of(choices, &Choice::timed)) return {};
  std::optional<plan::Plan> branched = with_branches(plan, choices);
  if (!branched) return {};

  std::string description;
  for (const Choice& choice : choices) description += choice.key + '\n';
  const std::string key = Cache::key(description, "branches");
  std::optional<std::string> record = toolchain.cache->find(key);
  if (!record) {
    record = is_faster(toolchain, device, plan, *branched, choices) ? kSideBySide : "in a row";
    toolchain.cache->store(key, *record);
  }
  if (*record == kSideBySide) plan = *std::move(branched);
  return {{key, *record}};
}

}  // namespace qfuse::cuda
