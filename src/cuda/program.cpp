#include "cuda/program.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "core/threads.h"
#include "cuda/jit/epilogue_code.h"
#include "cuda/runtime/executor.h"

namespace qfuse::cuda {
namespace {

class CudaProgram final : public plan::Program {
 public:
  CudaProgram(Toolchain toolchain, plan::Plan plan, std::vector<Choice> choices,
              plan::KernelArchive records, std::vector<FlexibleLoader> flexible)
      : toolchain_(std::move(toolchain)),
        plan_(std::make_shared<plan::Plan>(std::move(plan))),
        choices_(std::move(choices)),
        records_(std::move(records)),
        flexible_(std::move(flexible)) {
    flexible_.resize(choices_.size());
  }

  const plan::Plan& plan() const override { return *plan_; }

  const std::vector<Choice>& choices() const { return choices_; }

  plan::KernelInfo kernel(std::size_t layer) const override {
    const Choice& choice = choices_.at(layer);
    return {choice.tactic->name() + (flexible_[layer] ? " flexible" : ""), choice.note,
            choice.remedy, choice.microseconds, choice.timed};
  }

  plan::KernelArchive archive() const override {
    plan::KernelArchive archive = records_;
    for (const Choice& choice : choices_)
      if (!choice.key.empty()) archive[choice.key] = choice.record;
    const std::vector<std::string> texts = sources();
    const std::vector<std::string> binaries = compile(texts, toolchain_.target);
    for (std::size_t i = 0; i < texts.size(); ++i)
      archive[cubin_key(texts[i], toolchain_.target)] = binaries[i];
    return archive;
  }

  void load() const override { loaded(); }

  std::unique_ptr<plan::Executor> make_executor(std::int64_t largest_batch,
                                                plan::Memory arena) const override {
    return cuda::make_executor(loaded(), largest_batch, std::move(arena),
                               is_flexible() ? GraphFrom::second_run : GraphFrom::first_run);
  }

 private:
  bool is_flexible() const {
    return std::ranges::any_of(flexible_, [](const auto& load) { return load != nullptr; });
  }

  std::shared_ptr<const LoadedPlan> loaded() const {
    const std::scoped_lock lock(mutex_);
    if (loaded_) return loaded_;
    const Device device = toolchain_.open_device();
    const std::vector<std::string> cubins = compile(sources(), toolchain_.target_on(device));
    auto cubin = cubins.begin();
    const auto load_layer = [&](std::size_t i) {
      const plan::Layer& layer = plan_->layers[i];
      if (flexible_[i]) return flexible_[i](device, layer);
      const Tactic& tactic = *choices_[i].tactic;
      return LoadedLayer(layer, choices_[i].tactic, LoadedKernel(device, layer, tactic, *cubin++),
                         toolchain_.constants->load(device, layer, tactic.pack(layer)),
                         scalars_of(layer));
    };
    const auto copy = [&](std::span<const std::byte> bytes) {
      return is_flexible() ? toolchain_.constants->copy_of(device, {}, bytes,
                                                           ConstantPool::Owner::flexible_size)
                           : device.allocate_copy_of(bytes);
    };
    loaded_ = std::make_shared<LoadedPlan>(device, plan_, load_layer, copy);
    return loaded_;
  }

  /// Of the layers that are not flexible.
  std::vector<std::string> sources() const {
    std::vector<std::string> texts;
    for (std::size_t i = 0; i < choices_.size(); ++i)
      if (!flexible_[i]) texts.push_back(choices_[i].tactic->source(plan_->layers[i]));
    return texts;
  }

  std::vector<std::string> compile(const std::vector<std::string>& texts,
                                   const Target& target) const {
    if (texts.empty()) return {};
    return compile_all(texts, target, *toolchain_.cache, toolchain_.progress);
  }

  Toolchain toolchain_;
  std::shared_ptr<const plan::Plan> plan_;
  std::vector<Choice> choices_;
  plan::KernelArchive records_;
  std::vector<FlexibleLoader> flexible_;
  mutable PollingMutex mutex_;
  mutable std::shared_ptr<const LoadedPlan> loaded_;
};

}  // namespace

std::shared_ptr<const plan::Program> make_program(Toolchain toolchain, plan::Plan plan,
                                                  std::vector<Choice> choices,
                                                  plan::KernelArchive records,
                                                  std::vector<FlexibleLoader> flexible) {
  return std::make_shared<CudaProgram>(std::move(toolchain), std::move(plan), std::move(choices),
                                       std::move(records), std::move(flexible));
}

void load_in_background(const Toolchain& toolchain, const plan::Program& program) {
  std::vector<std::string> sources;
  for (const Choice& choice : choices_of(program))
    sources.push_back(choice.tactic->source(program.plan().layers[sources.size()]));
  const auto pin = toolchain.cache->pin();
  const Compilation::Messages failures =
      Compilation(sources, toolchain.target_on(toolchain.open_device()), *toolchain.cache,
                  Compilation::Urgency::background)
          .await(sources.size(), nullptr);
  if (!failures.empty()) throw Error(failures.begin()->second);
  program.load();
}

const std::vector<Choice>& choices_of(const plan::Program& program) {
  return dynamic_cast<const CudaProgram&>(program).choices();
}

}  // namespace qfuse::cuda
