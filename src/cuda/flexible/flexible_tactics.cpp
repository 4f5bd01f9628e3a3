#include "cuda/flexible/flexible_tactics.h"

#include <algorithm>
#include <utility>

#include "cuda/flexible/layer_keys.h"
#include "cuda/jit/source.h"

namespace qfuse::cuda {
namespace {

/// Any tactic, for the one shape that it was made for.
class OneShape final : public Tactic {
 public:
  OneShape(std::shared_ptr<const Tactic> inner, std::string shape)
      : Tactic(inner->family(), {}, inner->estimate_us()),
        inner_(std::move(inner)),
        shape_(std::move(shape)) {}

  std::string source(const plan::Layer& layer) const override { return inner_->source(layer); }
  Constants pack(const plan::Layer& layer) const override { return inner_->pack(layer); }
  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    return inner_->grid(layer, samples);
  }

  bool rearranges_layer() const override { return inner_->rearranges_layer(); }
  std::shared_ptr<const Tactic> resized(const plan::Layer& layer, const Target&) const override {
    return describe_sample(layer) == shape_ ? inner_ : nullptr;
  }

 private:
  std::shared_ptr<const Tactic> inner_;
  std::string shape_;
};

}  // namespace

FlexibleTactics::FlexibleTactics(const plan::Plan& built, std::span<const Choice> choices,
                                 const Target& target)
    : target_(target) {
  target_.needs_flexible_tactics = true;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    const std::string key = key_without_sizes(built.layers[i]);
    if (!built_shapes_.emplace(key, describe_sample(built.layers[i])).second) continue;
    built_rows_[key] = built.layers[i].input().extent.batch;
    Tactics& timed = timed_[key];
    timed.push_back(choices[i].tactic);
    for (const TimedTactic& other : choices[i].runners_up) timed.push_back(other.tactic);
  }
}

void FlexibleTactics::keep_unchanged(const plan::Plan& other) {
  for (const plan::Layer& layer : other.layers) {
    const std::string key = key_without_sizes(layer);
    const auto built = built_shapes_.find(key);
    if (built == built_shapes_.end() || built->second != describe_sample(layer)) continue;
    // Tokens are samples, and a tactic that is not flexible may suit only a few of them.
    const std::shared_ptr<const Tactic> tactic = timed_.at(key).front();
    if (layer.input().extent.batch != built_rows_.at(key) && !resize(*tactic, layer, target_) &&
        cover(layer))
      continue;
    picked_[key] = {std::make_shared<OneShape>(tactic, built->second)};
  }
}

bool FlexibleTactics::cover(const plan::Layer& layer) {
  const std::string key = key_without_sizes(layer);
  const auto suits = [&](const auto& tactic) { return resize(*tactic, layer, target_) != nullptr; };
  Tactics& picked = picked_[key];
  if (std::ranges::any_of(picked, suits)) return true;

  const Tactics& timed = timed_[key];
  if (const auto found = std::ranges::find_if(timed, suits); found != timed.end()) {
    picked.push_back(*found);
    return true;
  }
  Candidates candidates = find_candidates(layer, target_);
  std::erase_if(candidates.tactics, [&](const auto& tactic) { return !suits(tactic); });
  if (candidates.tactics.empty()) return false;
  picked.push_back(shortlist(candidates, target_, Effort::none).front());
  return true;
}

}  // namespace qfuse::cuda
