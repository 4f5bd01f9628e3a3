#include "cuda/program.h"

#include <mutex>
#include <utility>

#include "core/threads.h"
#include "cuda/runtime/executor.h"

namespace qfuse::cuda {
namespace {

class CudaProgram final : public plan::Program {
 public:
  CudaProgram(Toolchain toolchain, plan::Plan plan, std::vector<Choice> choices,
              plan::KernelArchive records)
      : toolchain_(std::move(toolchain)),
        plan_(std::make_shared<plan::Plan>(std::move(plan))),
        choices_(std::move(choices)),
        records_(std::move(records)) {}

  const plan::Plan& plan() const override { return *plan_; }

  plan::KernelInfo kernel(std::size_t layer) const override {
    const Choice& choice = choices_.at(layer);
    return {choice.tactic->name(), choice.note, choice.remedy, choice.microseconds, choice.timed};
  }

  plan::KernelArchive archive() const override {
    plan::KernelArchive archive = records_;
    const std::vector<std::string> texts = sources();
    const std::vector<std::string> binaries = compile(texts, toolchain_.target);
    for (std::size_t i = 0; i < choices_.size(); ++i) {
      archive[choices_[i].key] = choices_[i].record;
      archive[cubin_key(texts[i], toolchain_.target)] = binaries[i];
    }
    return archive;
  }

  std::unique_ptr<plan::Executor> make_executor(std::int64_t largest_batch,
                                                plan::Memory arena) const override {
    const std::scoped_lock lock(mutex_);
    if (!loaded_) {
      Device device = toolchain_.open_device();
      Tactics tactics;
      for (const Choice& choice : choices_) tactics.push_back(choice.tactic);
      Target target = toolchain_.target;  // One that was only named has not met its driver.
      target.has_cuda12_driver = device.target().has_cuda12_driver;
      loaded_ = std::make_shared<LoadedPlan>(std::move(device), plan_, tactics,
                                             compile(sources(), target));
    }
    return cuda::make_executor(loaded_, largest_batch, std::move(arena));
  }

 private:
  std::vector<std::string> sources() const {
    std::vector<std::string> texts;
    for (std::size_t i = 0; i < choices_.size(); ++i)
      texts.push_back(choices_[i].tactic->source(plan_->layers[i]));
    return texts;
  }

  std::vector<std::string> compile(const std::vector<std::string>& texts,
                                   const Target& target) const {
    return compile_all(texts, target, *toolchain_.cache, toolchain_.progress);
  }

  Toolchain toolchain_;
  std::shared_ptr<const plan::Plan> plan_;
  std::vector<Choice> choices_;
  plan::KernelArchive records_;
  mutable PollingMutex mutex_;
  mutable std::shared_ptr<const LoadedPlan> loaded_;
};

}  // namespace

std::shared_ptr<const plan::Program> make_program(Toolchain toolchain, plan::Plan plan,
                                                  std::vector<Choice> choices,
                                                  plan::KernelArchive records) {
  return std::make_shared<CudaProgram>(std::move(toolchain), std::move(plan), std::move(choices),
                                       std::move(records));
}

}  // namespace qfuse::cuda
