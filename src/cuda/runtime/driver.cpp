#include "cuda/runtime/driver.h"

#include <pthread.h>

#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace qfuse::cuda {
namespace {

constexpr std::string_view kForkHelp =
    "\n  help: CUDA does not survive a fork; start workers with spawn, or use the GPU only after "
    "the fork";

bool was_forked = false;

std::string describe_failure(const Driver& api, CUresult result, std::string_view doing) {
  const char* reason = nullptr;
  api.cuGetErrorString(result, &reason);
  constexpr std::string_view kMemoryHelp =
      "\n  help: the GPU has too little free memory; use a smaller batch or smaller inputs, end "
      "other programs on it, or use --device cpu";
  return formatted("CUDA failed while {}: {} (error {}){}", doing,
                   reason != nullptr ? reason : "unknown", static_cast<int>(result),
                   result == CUDA_ERROR_OUT_OF_MEMORY     ? kMemoryHelp
                   : result == CUDA_ERROR_NOT_INITIALIZED ? kForkHelp
                                                          : "");
}

void* open_driver_library() { return dlopen("libcuda.so.1", RTLD_NOW); }

Driver open_driver() {
  void* library = open_driver_library();
  if (library == nullptr) fail("no NVIDIA driver: {}", dlerror());
  int version = 0;
  find_symbol<decltype(&cuDriverGetVersion)>(library, "cuDriverGetVersion")(&version);
  if (version < 12020)
    fail("the NVIDIA driver is for CUDA {}.{}; expected one for CUDA 12.2 (version 535) or newer",
         version / 1000, version % 1000 / 10);
  const Driver api{library, version};
  if (const CUresult result = api.cuInit(0); result != CUDA_SUCCESS)
    throw Error(describe_failure(api, result, "starting the driver"));
  pthread_atfork(nullptr, nullptr, [] { was_forked = true; });
  return api;
}

bool gpus_are_hidden() {
  const char* listed = std::getenv("CUDA_VISIBLE_DEVICES");
  if (listed == nullptr) return false;
  const std::string_view text = listed;
  return std::isdigit(*listed) == 0 && !text.starts_with("GPU-") && !text.starts_with("MIG-");
}

/// A container shows these even if it was started without its GPUs.
bool has_nvidia_card() {
  const auto entry = [](const std::filesystem::path& path) {
    std::string text;
    std::ifstream(path) >> text;
    return text;
  };
  std::error_code ignored;
  for (const auto& device : std::filesystem::directory_iterator("/sys/bus/pci/devices", ignored))
    if (entry(device.path() / "vendor") == "0x10de" &&
        entry(device.path() / "class").starts_with("0x03"))
      return true;
  return false;
}

}  // namespace

const Driver& driver() {
  if (was_forked) fail("this process was forked from one that had used the GPU{}", kForkHelp);
  static const Driver api = open_driver();
  return api;
}

bool is_lost_to_fork() { return was_forked; }

bool has_nvidia_gpu() {
  if (was_forked) return true;
  if (void* library = open_driver_library()) {
    const CUresult result = find_symbol<decltype(&cuInit)>(library, "cuInit")(0);
    if (result != CUDA_ERROR_NO_DEVICE && result != CUDA_ERROR_STUB_LIBRARY) return true;
  }
  return !gpus_are_hidden() && has_nvidia_card();
}

void check(CUresult result, std::string_view doing) {
  if (result != CUDA_SUCCESS) throw Error(describe_failure(driver(), result, doing));
}

void check_launch(CUresult result, std::string_view doing) {
  if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_INVALID_CLUSTER_SIZE ||
      result == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES || result == CUDA_ERROR_NOT_SUPPORTED)
    throw LaunchRefused(describe_failure(driver(), result, doing));
  check(result, doing);
}

}  // namespace qfuse::cuda
