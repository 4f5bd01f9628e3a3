#include "cuda/flexible/resizer.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "cuda/flexible/kernel_set.h"
#include "cuda/flexible/moved_channels.h"
#include "cuda/program.h"
#include "cuda/tune/branch_timer.h"

namespace qfuse::cuda {
namespace {

/// It has no tactic if no family takes the layer.
Choice estimated_choice(const plan::Layer& layer, const Target& target) {
  const Candidates candidates = find_candidates(layer, target);
  Choice choice{.note = candidates.note, .remedy = candidates.remedy};
  if (candidates.tactics.empty()) return choice;
  choice.tactic = shortlist(candidates, target, Effort::none).front();
  choice.microseconds = candidates.tactics.front()->estimate_us();
  return choice;
}

plan::Price estimated_price(const plan::Layer& layer, const Target& target) {
  const Candidates candidates = find_candidates(layer, target);
  if (candidates.tactics.empty()) return {0, candidates.note, candidates.remedy};
  return {candidates.tactics.front()->estimate_us()};
}

/// Refusion::accepts, from the answer for one layer.
auto for_each_layer(auto accepts) {
  return [accepts](std::span<const plan::Layer> layers) {
    std::vector<bool> answers;
    for (const plan::Layer& layer : layers) answers.push_back(accepts(layer));
    return answers;
  };
}

double input_elements(const plan::Plan& plan) {
  std::int64_t elements = 1;
  for (const plan::Port& port : plan.inputs) elements += element_count(port.shape);
  return static_cast<double>(elements);
}

/// Whether every tactic gives the same bits, and the flexible one has settings for another size.
bool is_chosen_anew(const plan::Layer& layer, const KernelSet::Launch& flexible) {
  if (flexible.sizes.empty()) return false;
  const auto* pool = layer.as<plan::Pooling>();
  const bool has_no_sums =
      layer.as<plan::Pointwise>() || (pool && pool->kind == plan::Pooling::Kind::max);
  return layer.as<plan::Gather>() || layer.as<plan::Ranking>() || layer.as<plan::Suppress>() ||
         layer.as<plan::Scatter>() || layer.as<plan::GridSample>() || layer.as<plan::FitFrame>() ||
         (has_no_sums && flexible.tactic->rearranges_layer());
}

class CudaResizer final : public plan::Resizer {
 public:
  CudaResizer(const Toolchain& toolchain, const plan::Program& built,
              const plan::SizeSamples& samples)
      : toolchain_(toolchain),
        options_(samples.options),
        prices_(samples.prices),
        built_elements_(input_elements(built.plan())),
        has_branches_(!built.plan().prerequisites.empty()) {
    // Such chains come and go with the size, and have no flexible kernels.
    options_.disabled.emplace_back(plan::fusion::kWideChain);
    toolchain_.progress = nullptr;  // Its programs are loaded on any thread.
    const std::vector<Choice>& choices = choices_of(built);
    for (std::size_t i = 0; i < choices.size(); ++i)
      prices_.emplace(plan::price_key(built.plan().layers[i]),
                      plan::Price{choices[i].microseconds});
    FlexibleTactics tactics(built.plan(), choices, toolchain.target);
    graph::Remarks unheard;
    tactics.keep_unchanged(fused_freely(samples.plans.at(1), unheard));
    // A fusion whose kernel turns out not to be flexible needs kernels for its parts.
    for (bool is_settled = false; !is_settled;) {
      const std::vector<plan::Plan> plans = fuse_samples(samples.plans, tactics);
      if (kernels_) attempts_.merge(kernels_->archive());
      kernels_ = std::make_shared<KernelSet>(toolchain, plans, tactics);
      fixed_layers_.clear();
      is_settled = true;
      for (const plan::Layer& layer : plans.front().layers) {
        if (kernels_->find(layer)) continue;
        fixed_layers_.push_back(layer.name);
        if (layer.stages.size() > 1 && declined_.insert(plan::price_key(layer)).second)
          is_settled = false;
      }
    }
  }

  void load(const Device& device) const { kernels_->load(device); }

  std::shared_ptr<const plan::Program> flexible(const plan::Plan& unfused,
                                                graph::Remarks& remarks) const override {
    std::vector<std::optional<KernelSet::Launch>> launches;
    plan::Refusion refusion{[&](const plan::Layer& layer) {
                              return listed_price(layer).value_or(unknown_price(layer));
                            },
                            [&](std::span<const plan::Layer> layers) {
                              launches = kernels_->find(layers);
                              std::vector<bool> is_found;
                              for (const auto& launch : launches)
                                is_found.push_back(launch.has_value());
                              return is_found;
                            },
                            declined_};
    plan::Plan plan = plan::fused_again(unfused, refusion, options_, remarks);

    std::vector<Choice> choices;
    std::vector<FlexibleLoader> loaders(plan.layers.size());
    for (const auto& launch : launches) {
      const std::size_t i = choices.size();
      const plan::Layer& layer = plan.layers[i];
      choices.push_back(launch ? carried_over(launch->tactic, layer, plan)
                               : estimated_choice(layer, toolchain_.target));
      if (launch)
        loaders[i] = [kernels = kernels_, launch = *launch](const Device& device,
                                                            const plan::Layer& own) {
          return kernels->load(device, own, launch);
        };
    }
    return finish(std::move(plan), std::move(choices), std::move(loaders));
  }

  std::shared_ptr<const plan::Program> specialized(const plan::Plan& unfused,
                                                   graph::Remarks& remarks) const override {
    const Target& target = toolchain_.target;
    plan::Plan plan = fused_freely(unfused, remarks);

    std::vector<Choice> choices;
    for (const plan::Layer& layer : plan.layers) {
      const std::optional<KernelSet::Launch> launch = kernels_->find(layer);
      choices.push_back(launch && keeps_tactic(layer, plan) && !is_chosen_anew(layer, *launch)
                            ? carried_over(launch->tactic, layer, plan)
                            : estimated_choice(layer, target));
    }
    auto program = finish(std::move(plan), std::move(choices), {});
    load_in_background(toolchain_, *program);
    return program;
  }

  std::vector<std::string> fixed_layers() const override { return fixed_layers_; }

  plan::KernelArchive archive() const override {
    plan::KernelArchive all = kernels_->archive();
    all.insert(attempts_.begin(), attempts_.end());
    return all;
  }

 private:
  /// As the built size was, whether or not the kernels are flexible.
  plan::Plan fused_freely(const plan::Plan& unfused, graph::Remarks& remarks) const {
    const Target& target = toolchain_.target;
    plan::Refusion refusion{[&](const plan::Layer& layer) {
                              const std::optional<plan::Price> listed = listed_price(layer);
                              return listed ? *listed : estimated_price(layer, target);
                            },
                            for_each_layer([&](const plan::Layer& layer) {
                              return layer.stages.size() == 1 ||
                                     estimated_price(layer, target).refusal.empty();
                            })};
    return plan::fused_again(unfused, refusion, options_, remarks);
  }

  std::vector<plan::Plan> fuse_samples(std::span<const plan::Plan> samples,
                                       FlexibleTactics& tactics) {
    const auto price = [&](const plan::Layer& layer) {
      const auto [entry, is_new] = prices_.try_emplace(plan::price_key(layer));
      if (is_new) entry->second = estimated_price(layer, toolchain_.target);
      return entry->second;
    };
    std::vector<plan::Plan> plans;
    for (const plan::Plan& sample : samples) {
      plan::Refusion refusion{
          price, for_each_layer([&](const plan::Layer& layer) { return tactics.cover(layer); }),
          declined_};
      graph::Remarks unheard;
      plans.push_back(plan::fused_again(sample, refusion, options_, unheard));
      if (plans.size() == 1) declined_ = refusion.declined;
    }
    plans.push_back(cover_moved_channels(plans, tactics));
    return plans;
  }

  std::optional<plan::Price> listed_price(const plan::Layer& layer) const {
    const auto found = prices_.find(plan::price_key(layer));
    return found != prices_.end() ? std::optional(found->second) : std::nullopt;
  }

  /// Of a layer that no sample has, and so no flexible kernel either.
  static plan::Price unknown_price(const plan::Layer& layer) {
    constexpr double kWorseThanAnyKernelUs = 1e6;
    if (layer.stages.size() == 1) return {kWorseThanAnyKernelUs};
    return {.refusal = "the built size has no such layer",
            .remedy = "build or specialize the engine for this size"};
  }

  /// A tactic that was timed at a similar size is better than the cost model's. Other sums than a
  /// convolution's are of floats even in a quantized model, so another order would change its
  /// codes.
  bool keeps_tactic(const plan::Layer& layer, const plan::Plan& plan) const {
    constexpr double kSimilar = 2;
    const double growth = input_elements(plan) / built_elements_;
    return std::max(growth, 1 / growth) <= kSimilar ||
           !std::ranges::all_of(layer.stages, &plan::Stage::as<plan::Convolution>);
  }

  /// With a rough time: that of the built size, in proportion.
  Choice carried_over(std::shared_ptr<const Tactic> tactic, const plan::Layer& layer,
                      const plan::Plan& plan) const {
    constexpr double kLaunchUs = 3;
    const double built_us =
        listed_price(layer).value_or(plan::Price{tactic->estimate_us()}).microseconds;
    return {std::move(tactic), std::max(built_us * input_elements(plan) / built_elements_,
                                        std::min(built_us, kLaunchUs))};
  }

  std::shared_ptr<const plan::Program> finish(plan::Plan plan, std::vector<Choice> choices,
                                              std::vector<FlexibleLoader> loaders) const {
    for (std::size_t i = 0; i < choices.size(); ++i)
      if (!choices[i].tactic)
        fail("layer '{}' cannot run at this size: {}", plan.layers[i].name, choices[i].note);
    if (has_branches_)
      if (std::optional<plan::Plan> branched = with_branches(plan, choices))
        plan = *std::move(branched);
    return make_program(toolchain_, std::move(plan), std::move(choices), {}, std::move(loaders));
  }

  Toolchain toolchain_;
  plan::Options options_;
  plan::PriceList prices_;
  double built_elements_;
  bool has_branches_;
  std::set<std::string> declined_;  ///< The fusions of the built size that are not flexible.
  std::vector<std::string> fixed_layers_;
  std::shared_ptr<const KernelSet> kernels_;
  plan::KernelArchive attempts_;  ///< Of the sets before that one, which a load makes again.
};

}  // namespace

std::shared_ptr<const plan::Resizer> make_resizer(const Toolchain& toolchain,
                                                  const std::optional<Device>& device,
                                                  const plan::Program& built,
                                                  const plan::SizeSamples& samples) {
  auto resizer = std::make_shared<const CudaResizer>(toolchain, built, samples);
  if (device) resizer->load(*device);
  return resizer;
}

}  // namespace qfuse::cuda
