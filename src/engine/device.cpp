#include "engine/device.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/error.h"
#include "cpu/backend.h"
#include "cpu/timeline.h"
#include "cuda/backend.h"
#include "cuda/runtime/timeline.h"

namespace qfuse {

Device current_cuda_device() { return Device::cuda(cuda::current_device()); }

Effort parse_effort(std::string_view name) {
  constexpr std::array<std::string_view, 4> kNames{"none", "quick", "normal", "exhaustive"};
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end())
    fail("the effort is '{}'; expected one of: {}", name, fmt::to_string(fmt::join(kNames, ", ")));
  return static_cast<Effort>(found - kNames.begin());
}

}  // namespace qfuse

namespace qfuse::engine {
namespace {

/// Empty if the variable is not set.
std::filesystem::path folder_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

std::filesystem::path default_cache_folder() {
  if (auto folder = folder_in("QFUSE_CACHE_DIR"); !folder.empty()) return folder;
  if (auto folder = folder_in("XDG_CACHE_HOME"); folder.is_absolute()) return folder / "qfuse";
  if (auto folder = folder_in("HOME"); !folder.empty()) return folder / ".cache/qfuse";
  return {};
}

std::optional<Device> asked_device(const Options& options) {
  const char* variable = std::getenv("QFUSE_DEVICE");
  const std::string_view name = variable != nullptr ? variable : "";
  if (options.device || name.empty() || options.target_sm || options.restrict_to_sm)
    return options.device;
  if (name == "cpu") return Device::cpu();
  if (name == "cuda") return current_cuda_device();
  fail("QFUSE_DEVICE is '{}'; expected cpu or cuda", name);
}

std::optional<bool> wants_timing(const Options& options) {
  if (!options.effort) return options.tune;
  return options.effort != Effort::none && options.tune.value_or(true);
}

/// A GPU's work would take many times longer on the CPU, which nobody should find out in service.
[[noreturn]] void refuse_cpu_by_default(std::string_view situation, std::string_view reason) {
  fail(
      "{}: {}\n"
      "  help: to run on the CPU, ask for the device cpu: --device=cpu, device=\"cpu\" in Python, "
      "Device::cpu() in C++, or QFUSE_DEVICE=cpu in the environment",
      situation, reason);
}

/// Copies of the result run none of the user's code. That of Python would wait for its interpreter,
/// which may be waiting for the thread in the background.
template <class... Arguments>
std::function<void(Arguments...)> shared_callback(std::function<void(Arguments...)> callback) {
  if (!callback) return nullptr;
  return [shared = std::make_shared<decltype(callback)>(std::move(callback))](
             Arguments... arguments) { (*shared)(arguments...); };
}

}  // namespace

OpenDevice open_device(const Options& options, Needs needs) {
  const auto say = [on_message = shared_callback(options.on_message)](Severity severity,
                                                                      std::string_view message) {
    if (on_message) on_message(severity, message);
  };
  const std::optional<Device> asked = asked_device(options);
  // A build for a target leaves the driver alone.
  const Device device = asked ? *asked : options.target_sm ? Device::cuda() : current_cuda_device();
  if (device.kind == Device::Kind::cpu && options.target_sm)
    fail("the target sm_{} is a GPU, but the device is the CPU; give only one", *options.target_sm);
  if (device.kind == Device::Kind::cpu && options.restrict_to_sm)
    fail("only a GPU can be restricted to sm_{}, but the device is the CPU",
         *options.restrict_to_sm);
  const std::optional<std::string> why_not_gpu =
      device.kind == Device::Kind::cpu || options.target_sm ? std::nullopt
                                                            : cuda::why_unavailable(device.index);
  if (why_not_gpu && (asked || options.restrict_to_sm))
    refuse_cpu_by_default("the GPU cannot be used", *why_not_gpu);
  if (why_not_gpu && needs.was_built_for_gpu)
    refuse_cpu_by_default("the engine was built for a GPU, but none can be used", *why_not_gpu);
  if (why_not_gpu && cuda::has_gpu())
    refuse_cpu_by_default("this machine has an NVIDIA GPU, but it cannot be used", *why_not_gpu);

  OpenDevice opened;
  if (device.kind == Device::Kind::cpu || why_not_gpu) {
    opened = {Device::cpu(), cpu::make_backend()};
  } else {
    opened = {device, cuda::make_backend({
                          .device = device.index,
                          .target_sm = options.target_sm,
                          .restrict_to_sm = options.restrict_to_sm,
                          .tensor_cores = needs.tensor_cores,
                          .tune = wants_timing(options),
                          .effort = needs.effort,
                          .cache_folder = options.cache_folder.value_or(default_cache_folder()),
                          .archive = std::move(needs.archive),
                          .on_progress = shared_callback(options.on_progress),
                          .on_warning = [say](auto message) { say(Severity::warning, message); },
                      })};
  }
  say(Severity::info, formatted("using {}{}", opened.backend->device_name(),
                                why_not_gpu ? ", as no GPU can be used: " + *why_not_gpu : ""));
  return opened;
}

std::unique_ptr<plan::Timeline> open_timeline(Device device) {
  return device.kind == Device::Kind::cpu ? cpu::make_timeline()
                                          : cuda::make_timeline(device.index);
}

}  // namespace qfuse::engine
