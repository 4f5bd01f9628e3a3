#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cpu/backend.h"
#include "plan/harness.h"

// A back end that takes the GPU's fused layers, and runs each as its steps on the CPU.

namespace qfuse::test {

class SpellingProgram final : public plan::Program {
 public:
  /// `runs` is what it really computes, if that is to differ from `plan`.
  explicit SpellingProgram(plan::Plan plan, std::optional<plan::Plan> runs = std::nullopt)
      : plan_(std::move(plan)), runs_(std::move(runs).value_or(plan_)) {}

  const plan::Plan& plan() const override { return plan_; }
  plan::KernelInfo kernel(std::size_t) const override { return {"spelled out"}; }
  plan::KernelArchive archive() const override { return {}; }
  std::unique_ptr<plan::Executor> make_executor(std::int64_t batch, plan::Memory) const override;

 private:
  plan::Plan plan_;
  plan::Plan runs_;
};

/// Charges 10 us a layer, and 25 more for a fused one with a part of the kind `dear`. Sums for
/// a pool save 1 us, and so does a shortcut.
class SpellingBackend final : public plan::Backend {
 public:
  explicit SpellingBackend(std::string dear = "", bool runs_chains = false)
      : dear_(std::move(dear)), runs_chains_(runs_chains) {}

  std::vector<plan::Price> price(std::span<const std::vector<plan::Layer>> forms) override {
    std::vector<plan::Price> prices;
    for (const std::vector<plan::Layer>& layers : forms) {
      double& total = prices.emplace_back().microseconds;
      if (!runs_chains_ && std::ranges::count(layers, "chain", &plan::Layer::kind) > 0)
        prices.back().refusal = "it runs no chains";
      if (layers.front().stages.back().as<plan::PartialSums>()) total -= 1;
      if (layers.back().kind == "shortcut") total -= 1;
      for (const plan::Layer& layer : layers)
        total +=
            !dear_.empty() && !layer.kind.empty() &&
                    kinds_of({.layers = plan::apart(layer.stages)}).find(dear_) != std::string::npos
                ? 35
                : 10;
    }
    return prices;
  }

  std::shared_ptr<const plan::Program> compile(plan::Plan plan) override {
    return std::make_shared<SpellingProgram>(std::move(plan));
  }

  std::string device_name() const override { return "spelling"; }
  plan::Memory allocate(std::int64_t bytes) const override { return cpu_->allocate(bytes); }
  void upload(void* to, std::span<const std::byte> from) const override { cpu_->upload(to, from); }
  void download(std::span<std::byte> to, const void* from) const override {
    cpu_->download(to, from);
  }
  std::vector<double> time(const std::function<void(plan::Stream)>&, int) const override {
    return {};
  }

 private:
  std::shared_ptr<plan::Backend> cpu_ = cpu::make_backend();
  std::string dear_;
  bool runs_chains_;
};

}  // namespace qfuse::test
