#include "nvrtc/library.h"

#include <nvrtc.h>

#include <filesystem>

#include "core/shared_library.h"

namespace qfuse::nvrtc {
namespace {

int is_cancelled(void* flag, void* /*reserved*/) {
  return *static_cast<const std::atomic<bool>*>(flag) ? 1 : 0;
}

}  // namespace

struct Library::Functions {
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

std::shared_ptr<const Library> Library::open(const std::string& file) {
  void* handle = dlopen(file.c_str(), RTLD_NOW);
  if (handle == nullptr) return nullptr;
  auto library = std::make_shared<const Library>(handle);
  // NVRTC asks for its second half by name alone, which finds it once it is loaded.
  const auto [major, minor] = library->version();
  const std::string builtins = formatted("libnvrtc-builtins.so.{}.{}", major, minor);
  dlopen(std::filesystem::path(file).replace_filename(builtins).c_str(), RTLD_NOW);
  return library;
}

Library::Library(void* handle) : api_(std::make_shared<Functions>(Functions{handle})) {}

std::string Library::path() const {
  Dl_info place{};
  dladdr(reinterpret_cast<void*>(api_->nvrtcVersion), &place);
  return place.dli_fname;
}

std::pair<int, int> Library::version() const {
  std::pair<int, int> found;
  api_->nvrtcVersion(&found.first, &found.second);
  return found;
}

std::vector<int> Library::architectures() const {
  int count = 0;
  api_->nvrtcGetNumSupportedArchs(&count);
  std::vector<int> known(count);
  api_->nvrtcGetSupportedArchs(known.data());
  return known;
}

Result Library::compile(const Job& job, std::span<const Header> headers,
                        const std::atomic<bool>* cancelled) const {
  const Functions& api = *api_;
  const auto check = [&](nvrtcResult result) {
    if (result != NVRTC_SUCCESS) fail("NVRTC failed: {}", api.nvrtcGetErrorString(result));
  };
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const Header& header : headers) {
    names.push_back(header.name.c_str());
    texts.push_back(header.text.c_str());
  }
  nvrtcProgram program = nullptr;
  check(api.nvrtcCreateProgram(&program, job.source.c_str(), "layer.cu",
                               static_cast<int>(names.size()), texts.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);
  if (cancelled != nullptr && api.set_flow_callback != nullptr)
    check(api.set_flow_callback(program, is_cancelled, const_cast<std::atomic<bool>*>(cancelled)));

  std::vector<const char*> options;
  for (const std::string& option : job.options) options.push_back(option.c_str());
  // qfuse has a cache of its own, and NVRTC's would start the driver in each process.
  if (version() >= std::pair(12, 9)) options.push_back("--no-cache");

  const auto read = [&](auto get_size, auto get_bytes) {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get_bytes(program, bytes.data()));
    return bytes;
  };
  if (api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) !=
      NVRTC_SUCCESS) {
    const std::string log = read(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
    return {false, log.substr(0, log.find('\0'))};
  }
  return {true, job.gives_ptx ? read(api.nvrtcGetPTXSize, api.nvrtcGetPTX)
                              : read(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)};
}

}  // namespace qfuse::nvrtc
