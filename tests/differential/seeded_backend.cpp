#include "differential/seeded_backend.h"

#include <algorithm>
#include <map>
#include <random>
#include <utility>

#include "core/error.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/program.h"
#include "plan/memory/arena.h"
#include "plan/memory/branches.h"

namespace qfuse::test {
namespace {

/// NaN in every float type, so that reading it shows too.
constexpr std::byte kGuard{0xff};
constexpr std::int64_t kGuardBytes = 16 * plan::kArenaAlignment;

std::shared_ptr<plan::Backend> cpu_backend(Draw draw) {
  const auto sets = cpu::available_instruction_sets();
  const int threads = draw.seed % 16 == 0 ? 3 : 1;
  return cpu::make_backend(sets[(draw.seed + draw.round) % sets.size()], threads);
}

std::shared_ptr<const cuda::Tactic> draw_tactic(const plan::Layer& layer,
                                                const cuda::Target& target, std::uint32_t round,
                                                std::mt19937& random) {
  const cuda::Candidates candidates = cuda::find_candidates(layer, target);
  ensure(!candidates.tactics.empty(), "a refused layer was planned: " + candidates.note);
  std::map<std::string_view, cuda::Tactics> families;
  for (const auto& tactic : candidates.tactics) families[tactic->family()].push_back(tactic);
  // The tuner's verifier has one tactic, and needs fewer turns than the families that it judges.
  if (const auto plain = cuda::plain_tactic(layer, target); random() % 8 == 0 && plain)
    families.try_emplace(plain->family(), cuda::Tactics{plain});

  const std::size_t turn = std::size_t{random()} + round;
  const cuda::Tactics& tactics =
      std::next(families.begin(), static_cast<std::ptrdiff_t>(turn % families.size()))->second;
  return tactics[turn / families.size() % tactics.size()];
}

}  // namespace

SeededBackend::SeededBackend(Draw draw) : draw_(draw), real_(cpu_backend(draw)) {}

SeededBackend::SeededBackend(Draw draw, const cuda::Target& target,
                             std::filesystem::path cache_folder)
    : draw_(draw),
      target_(target),
      cache_folder_(std::move(cache_folder)),
      real_(cuda::make_backend(cuda::why_unavailable(0)
                                   ? cuda::Options{.target_sm = target.hardware_sm}
                                   : cuda::Options{})) {}

std::vector<plan::Price> SeededBackend::price(
    std::span<const std::vector<plan::Layer>> alternatives) {
  std::vector<plan::Price> prices =
      target_ ? std::vector<plan::Price>(alternatives.size()) : real_->price(alternatives);
  std::mt19937 random(draw_.seed);
  for (std::size_t i = 0; i < prices.size(); ++i) {
    // Forms with fewer layers win more often, but not always.
    prices[i].microseconds = static_cast<double>(alternatives[i].size() * 10 + random() % 16);
    for (const plan::Layer& layer : alternatives[i])
      if (target_ && cuda::find_candidates(layer, *target_).tactics.empty())
        prices[i].refusal = "no family applies";
  }
  return prices;
}

std::shared_ptr<const plan::Program> SeededBackend::compile(plan::Plan plan) {
  const std::vector<double> times(plan.layers.size(), 1);
  plan.prerequisites = draw_.seed % 2 == 0 ? plan::find_branches(plan, times, 1).prerequisites
                                           : plan::Prerequisites{};
  if (!target_) return real_->compile(std::move(plan));
  std::mt19937 random(draw_.seed);
  std::vector<cuda::Choice> choices;
  for (const plan::Layer& layer : plan.layers)
    choices.push_back({draw_tactic(layer, *target_, draw_.round, random)});
  const auto cache = std::make_shared<cuda::Cache>(cache_folder_, plan::KernelArchive{}, nullptr);
  return cuda::make_program({.target = *target_, .cache = cache}, std::move(plan),
                            std::move(choices));
}

plan::Memory SeededBackend::allocate(std::int64_t bytes) const {
  const std::vector image(bytes + 2 * kGuardBytes, kGuard);
  const plan::Memory memory = real_->allocate(std::ssize(image));
  upload(memory.get(), image);
  allocations_.push_back({memory, bytes});
  return {memory, static_cast<std::byte*>(memory.get()) + kGuardBytes};
}

bool SeededBackend::guards_are_intact() const {
  std::vector<std::byte> guard(kGuardBytes);
  for (const auto& [memory, bytes] : allocations_)
    for (const std::int64_t offset : {std::int64_t{0}, kGuardBytes + bytes}) {
      download(guard, static_cast<const std::byte*>(memory.get()) + offset);
      if (std::ranges::count(guard, kGuard) != kGuardBytes) return false;
    }
  return true;
}

}  // namespace qfuse::test
