#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "plan/backend.h"
#include "qfuse/options.h"

namespace qfuse::cuda {

struct Options {
  int device = 0;

  /// A compute capability, such as 90, to build for from the cost model alone. Such a program needs
  /// no GPU until it makes an executor, and no NVRTC until then or until it is archived.
  std::optional<int> target_sm;

  /// See Target::restricted.
  std::optional<int> restrict_to_sm;
  bool tensor_cores = true;

  /// If false, the cost model picks the tactics, also on a device. If unset, the archive keeps
  /// those that the cost model picked for it, as it has their cubins.
  std::optional<bool> tune;
  Effort effort = Effort::normal;  ///< Of a timing; never none.

  /// Where cubins and timings are kept; empty for nowhere.
  std::filesystem::path cache_folder;

  /// Looked into before the cache.
  plan::KernelArchive archive;

  /// Told how far compiling and tuning have come. Not called when there is nothing to do.
  std::function<void(std::string_view stage, int done, int total)> on_progress;
  std::function<void(std::string_view message)> on_warning;
};

/// Why CUDA device `device` cannot be used, or nothing if it can.
std::optional<std::string> why_unavailable(int device);

/// See has_nvidia_gpu() in driver.h, which needs CUDA's headers.
bool has_gpu();

/// See Device::current_ordinal(). 0 without a usable driver.
int current_device();

/// Throws Error if the target is unknown, or if there is none and the device is unavailable.
std::shared_ptr<plan::Backend> make_backend(Options options);

}  // namespace qfuse::cuda
