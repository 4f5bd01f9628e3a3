#include "cuda/backend.h"

#include <algorithm>
#include <utility>

#include "cuda/flexible/resizer.h"
#include "cuda/program.h"
#include "cuda/runtime/limits.h"
#include "cuda/tune/branch_timer.h"
#include "cuda/tune/network_timer.h"
#include "cuda/tune/tuner.h"

namespace qfuse::cuda {
namespace {

std::vector<const plan::Layer*> countable_layers(std::span<const std::vector<plan::Layer>> lists) {
  std::vector<const plan::Layer*> layers;
  for (const std::vector<plan::Layer>& list : lists)
    for (const plan::Layer& layer : list) {
      require_countable(layer, layer.input().extent.batch);
      layers.push_back(&layer);
    }
  return layers;
}

class CudaBackend final : public plan::Backend {
 public:
  CudaBackend(Toolchain toolchain, std::optional<Device> device, std::optional<bool> tune,
              Effort effort)
      : toolchain_(std::move(toolchain)),
        device_(std::move(device)),
        tuner_(toolchain_, tune.value_or(true) ? device_ : std::nullopt, effort),
        effort_(effort) {
    if (device_ && tune.value_or(false)) tuner_.ignore_estimates();
  }

  std::string device_name() const override {
    const Target& target = toolchain_.target;
    const std::string limit =
        target.sm == target.hardware_sm ? "" : formatted(" restricted to sm_{}", target.sm);
    return device_ ? device_->name() + limit
                   : formatted("sm_{}{} (tactics from the cost model)", target.hardware_sm, limit);
  }

  std::shared_ptr<void> prepare(const plan::Plan& plan) override {
    return tuner_.prepare(countable_layers({&plan.layers, 1}));
  }

  std::vector<plan::Price> price(std::span<const std::vector<plan::Layer>> alternatives) override {
    const std::vector<Choice> choices = choose(alternatives);
    auto choice = choices.begin();
    std::vector<plan::Price> prices;
    for (const std::vector<plan::Layer>& alternative : alternatives) {
      plan::Price& price = prices.emplace_back();
      for (const auto end = choice + std::ssize(alternative); choice != end; ++choice) {
        price.microseconds += choice->microseconds;
        if (choice->tactic) {
          prices_[choice->key] = choice->record;
        } else {
          price.refusal = choice->note;
          price.remedy = choice->remedy;
        }
      }
    }
    return prices;
  }

  std::shared_ptr<const plan::Program> compile(plan::Plan plan) override {
    std::vector<Choice> choices = choose({&plan.layers, 1});
    for (const Choice& choice : choices)
      if (!choice.tactic)
        fail("layer '{}' cannot run on {}: {}", plan.layers[&choice - choices.data()].name,
             device_name(), choice.note);
    plan::KernelArchive records = prices_;
    plan.prerequisites.clear();
    if (device_ && effort_ > Effort::quick &&
        std::ranges::none_of(plan.layers, &plan::Layer::as<plan::Custom>)) {
      records.merge(retime_in_network(toolchain_, *device_, plan, choices));
      records.merge(time_branches(toolchain_, *device_, plan, choices));
    }
    auto program =
        make_program(toolchain_, std::move(plan), std::move(choices), std::move(records));
    if (is_in_background_) load_in_background(toolchain_, *program);
    return program;
  }

  bool has_resizers() const override { return true; }

  std::shared_ptr<const plan::Resizer> make_resizer(
      const plan::Program& program, const plan::SizeSamples& samples) const override {
    return cuda::make_resizer(toolchain_, device_, program, samples);
  }

  std::shared_ptr<plan::Backend> in_background() const override {
    Toolchain quiet = toolchain_;
    quiet.progress = nullptr;
    auto other = std::make_shared<CudaBackend>(std::move(quiet), device_, false, Effort::none);
    other->is_in_background_ = true;
    return other;
  }

  plan::Memory allocate(std::int64_t bytes) const override { return device().allocate(bytes); }

  plan::Stream stream() const override { return device().stream(); }

  void upload(void* destination, std::span<const std::byte> source) const override {
    device().upload(destination, source);
  }

  void download(std::span<std::byte> destination, const void* source) const override {
    device().download(destination, source);
  }

  std::vector<double> time(const std::function<void(plan::Stream)>& work,
                           int repeats) const override {
    return device().time(work, repeats);
  }

 private:
  Device device() const { return device_ ? *device_ : toolchain_.open_device(); }

  /// One search for all the lists keeps every core compiling.
  std::vector<Choice> choose(std::span<const std::vector<plan::Layer>> lists) {
    return tuner_.choose(countable_layers(lists));
  }

  Toolchain toolchain_;
  std::optional<Device> device_;  ///< Absent when building for a target.
  Tuner tuner_;
  Effort effort_;
  bool is_in_background_ = false;
  plan::KernelArchive prices_;
};

}  // namespace

std::optional<std::string> why_unavailable(int device) {
  try {
    const Device opened(device);
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

bool has_gpu() { return has_nvidia_gpu(); }

int current_device() {
  try {
    return Device::current_ordinal();
  } catch (const Error&) {
    return 0;  // Opening it says why.
  }
}

std::shared_ptr<plan::Backend> make_backend(Options options) {
  std::optional<Device> device;
  if (!options.target_sm) device.emplace(options.device);
  const Target whole = device ? device->target() : Target::typical(*options.target_sm);
  const Target target = whole.restricted(options.restrict_to_sm, options.tensor_cores);
  auto cache = std::make_shared<Cache>(std::move(options.cache_folder), std::move(options.archive),
                                       options.on_warning);
  return std::make_shared<CudaBackend>(
      Toolchain{options.device, target, std::move(cache), std::move(options.on_progress),
                std::move(options.on_warning)},
      std::move(device), options.tune, options.effort);
}

}  // namespace qfuse::cuda
