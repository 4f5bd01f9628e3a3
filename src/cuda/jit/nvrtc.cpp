#include "cuda/jit/nvrtc.h"

#include <nvrtc.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "core/shared_library.h"
#include "cuda/jit/embedded.h"

namespace qfuse::cuda {
namespace {

struct Nvrtc {
  void* library;

  QFUSE_SYMBOL(nvrtcVersion);
  QFUSE_SYMBOL(nvrtcGetErrorString);
  QFUSE_SYMBOL(nvrtcCreateProgram);
  QFUSE_SYMBOL(nvrtcDestroyProgram);
  QFUSE_SYMBOL(nvrtcCompileProgram);
  QFUSE_SYMBOL(nvrtcGetProgramLogSize);
  QFUSE_SYMBOL(nvrtcGetProgramLog);
  QFUSE_SYMBOL(nvrtcGetCUBINSize);
  QFUSE_SYMBOL(nvrtcGetCUBIN);
  QFUSE_SYMBOL(nvrtcGetPTXSize);
  QFUSE_SYMBOL(nvrtcGetPTX);
  QFUSE_SYMBOL(nvrtcGetNumSupportedArchs);
  QFUSE_SYMBOL(nvrtcGetSupportedArchs);

  /// Null before NVRTC 12.8.
  using SetFlowCallback = nvrtcResult (*)(nvrtcProgram, int (*)(void*, void*), void*);
  SetFlowCallback set_flow_callback =
      reinterpret_cast<SetFlowCallback>(dlsym(library, "nvrtcSetFlowCallback"));
};

/// Null if there is none.
void* open_in(std::string_view folder, int major) {
  void* library = dlopen(formatted("{}/libnvrtc.so.{}", folder, major).c_str(), RTLD_NOW);
  if (library == nullptr) return nullptr;
  // NVRTC asks for its second half by name alone, which finds it once it is loaded.
  int minor = 0;
  find_symbol<decltype(&nvrtcVersion)>(library, "nvrtcVersion")(&major, &minor);
  dlopen(formatted("{}/libnvrtc-builtins.so.{}.{}", folder, major, minor).c_str(), RTLD_NOW);
  return library;
}

/// The package's comes first, as the system's may be too old.
void* open_version_12() {
  void* library = open_in(QFUSE_NVRTC12_DIR, 12);
  return library != nullptr ? library : dlopen("libnvrtc.so.12", RTLD_NOW);
}

void* open_library() {
  if (void* system = dlopen("libnvrtc.so.13", RTLD_NOW)) return system;
  if (void* built_with = open_in(QFUSE_NVRTC_DIR, 13)) return built_with;
  if (void* older = open_version_12()) return older;
  fail(
      "compiling GPU kernels needs NVRTC, but found neither libnvrtc.so.13 nor libnvrtc.so.12\n"
      "  help: install the CUDA toolkit, add NVRTC's folder to LD_LIBRARY_PATH, or use --device "
      "cpu");
}

void* open_older_library(const Target& target) {
  if (void* older = open_version_12()) return older;
  fail(
      "compiling for {} needs NVRTC 12, but found no libnvrtc.so.12\n"
      "  help: run pip install 'qfuse[cuda12]', or install CUDA 12 and add NVRTC's folder to "
      "LD_LIBRARY_PATH",
      target.has_cuda12_driver ? "a driver of CUDA 12" : target.architecture());
}

const Nvrtc& nvrtc_for(const Target& target) {
  // NVRTC 13 compiles for nothing before sm_75.
  if (target.hardware_sm < 75 || target.has_cuda12_driver) {
    static const Nvrtc older{open_older_library(target)};
    return older;
  }
  static const Nvrtc api{open_library()};
  return api;
}

/// The newest that NVRTC knows and the GPU can run.
int nearest_architecture(const Nvrtc& api, const Target& target) {
  int count = 0;
  api.nvrtcGetNumSupportedArchs(&count);
  std::vector<int> known(count);
  api.nvrtcGetSupportedArchs(known.data());
  std::erase_if(known, [&](int sm) { return sm > target.hardware_sm; });
  if (known.empty()) fail("this NVRTC compiles for no GPU as old as {}", target.architecture());
  return std::ranges::max(known);
}

/// Before 12.4, wgmma cannot multiply unsigned codes by signed ones.
void require_recent(const Nvrtc& api, const Target& target) {
  int major = 0;
  int minor = 0;
  api.nvrtcVersion(&major, &minor);
  if (target.has_wgmma() && std::pair(major, minor) < std::pair(12, 4))
    fail(
        "compiling for sm_90 needs NVRTC 12.4 or later, but found {}.{}\n"
        "  help: run pip install 'qfuse[cuda12]', whose NVRTC serves every driver of CUDA 12",
        major, minor);
}

int is_cancelled(void* flag, void* /*reserved*/) {
  return *static_cast<const std::atomic<bool>*>(flag) ? 1 : 0;
}

}  // namespace

std::string compile_cubin(const std::string& source, const Target& target,
                          const std::atomic<bool>* cancelled) {
  const Nvrtc& api = nvrtc_for(target);
  require_recent(api, target);
  const auto check = [&](nvrtcResult result) {
    if (result != NVRTC_SUCCESS) fail("NVRTC failed: {}", api.nvrtcGetErrorString(result));
  };
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const EmbeddedFile& file : embedded_files()) {
    names.push_back(file.name);
    texts.push_back(file.text);
  }
  nvrtcProgram program = nullptr;
  check(api.nvrtcCreateProgram(&program, source.c_str(), "layer.cu", static_cast<int>(names.size()),
                               texts.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);

  if (cancelled != nullptr && api.set_flow_callback != nullptr)
    check(api.set_flow_callback(program, is_cancelled, const_cast<std::atomic<bool>*>(cancelled)));

  const int nearest = nearest_architecture(api, target);
  const bool is_known = nearest == target.hardware_sm;
  const std::string architecture =
      is_known ? "-arch=" + target.architecture() : formatted("-arch=compute_{}", nearest);
  // Kernels choose their instructions by this, so that a restricted GPU runs the older code.
  const std::string features = formatted("-DQFUSE_SM={}", target.sm);
  std::vector options{architecture.c_str(), features.c_str()};
  options.insert(options.end(), kCompilerOptions.begin(), kCompilerOptions.end());
  std::size_t size = 0;
  if (api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) !=
      NVRTC_SUCCESS) {
    check(api.nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    check(api.nvrtcGetProgramLog(program, log.data()));
    throw CompileError(
        formatted("a kernel did not compile for {}:\n{}", target.architecture(), log.c_str()));
  }
  check((is_known ? api.nvrtcGetCUBINSize : api.nvrtcGetPTXSize)(program, &size));
  std::string cubin(size, '\0');
  check((is_known ? api.nvrtcGetCUBIN : api.nvrtcGetPTX)(program, cubin.data()));
  return cubin;
}

}  // namespace qfuse::cuda
