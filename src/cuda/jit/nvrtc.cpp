#include "cuda/jit/nvrtc.h"

#include <algorithm>
#include <vector>

#include "core/error.h"
#include "cuda/jit/embedded.h"

namespace qfuse::cuda {
namespace {

using nvrtc::Library;

/// The package's comes first, as the system's may be too old.
std::shared_ptr<const Library> open_version_12() {
  const auto library = Library::open(QFUSE_NVRTC12_DIR "/libnvrtc.so.12");
  return library ? library : Library::open("libnvrtc.so.12");
}

std::shared_ptr<const Library> open_library() {
  if (auto system = Library::open("libnvrtc.so.13")) return system;
  if (auto built_with = Library::open(QFUSE_NVRTC_DIR "/libnvrtc.so.13")) return built_with;
  if (auto older = open_version_12()) return older;
  fail(
      "compiling GPU kernels needs NVRTC, but found neither libnvrtc.so.13 nor libnvrtc.so.12\n"
      "  help: install the CUDA toolkit, add NVRTC's folder to LD_LIBRARY_PATH, or use --device "
      "cpu");
}

std::shared_ptr<const Library> open_older_library(const Target& target) {
  if (auto older = open_version_12()) return older;
  fail(
      "compiling for {} needs NVRTC 12, but found no libnvrtc.so.12\n"
      "  help: run pip install 'qfuse[cuda12]', or install CUDA 12 and add NVRTC's folder to "
      "LD_LIBRARY_PATH",
      target.has_cuda12_driver ? "a driver of CUDA 12" : target.architecture());
}

/// Like the headers, it is never destroyed: a thread may still compile while the process exits.
const Library& nvrtc_for(const Target& target) {
  // NVRTC 13 compiles for nothing before sm_75.
  if (target.hardware_sm < 75 || target.has_cuda12_driver) {
    static const Library& older = *new Library(*open_older_library(target));
    return older;
  }
  static const Library& library = *new Library(*open_library());
  return library;
}

std::span<const nvrtc::Header> headers() {
  static const auto& all = *[] {
    auto* copies = new std::vector<nvrtc::Header>;
    for (const EmbeddedFile& file : embedded_files()) copies->push_back({file.name, file.text});
    return copies;
  }();
  return all;
}

/// The newest that NVRTC knows and the GPU can run.
int nearest_architecture(const Library& library, const Target& target) {
  std::vector<int> known = library.architectures();
  std::erase_if(known, [&](int sm) { return sm > target.hardware_sm; });
  if (known.empty()) fail("this NVRTC compiles for no GPU as old as {}", target.architecture());
  return std::ranges::max(known);
}

/// Before 12.4, wgmma cannot multiply unsigned codes by signed ones.
void require_recent(const Library& library, const Target& target) {
  const auto [major, minor] = library.version();
  if (target.has_wgmma() && std::pair(major, minor) < std::pair(12, 4))
    fail(
        "compiling for sm_90 needs NVRTC 12.4 or later, but found {}.{}\n"
        "  help: run pip install 'qfuse[cuda12]', whose NVRTC serves every driver of CUDA 12",
        major, minor);
}

nvrtc::Job job_for(const std::string& source, const Target& target) {
  const Library& library = nvrtc_for(target);
  require_recent(library, target);
  const int nearest = nearest_architecture(library, target);
  const bool is_known = nearest == target.hardware_sm;
  nvrtc::Job job{.source = source, .gives_ptx = !is_known};
  job.options.push_back(is_known ? "-arch=" + target.architecture()
                                 : formatted("-arch=compute_{}", nearest));
  // Kernels choose their instructions by this, so that a restricted GPU runs the older code.
  job.options.push_back(formatted("-DQFUSE_SM={}", target.sm));
  job.options.insert(job.options.end(), kCompilerOptions.begin(), kCompilerOptions.end());
  return job;
}

std::string code_of(nvrtc::Result result, const Target& target) {
  if (!result.is_compiled)
    throw CompileError(
        formatted("a kernel did not compile for {}:\n{}", target.architecture(), result.output));
  return std::move(result.output);
}

}  // namespace

std::string compile_cubin(const std::string& source, const Target& target,
                          const std::atomic<bool>* cancelled) {
  return code_of(nvrtc_for(target).compile(job_for(source, target), headers(), cancelled), target);
}

std::string CompilerProcess::compile_cubin(const std::string& source, const Target& target,
                                           const std::atomic<bool>& cancelled) {
  const nvrtc::Job job = job_for(source, target);
  if (!worker_) worker_.emplace(nvrtc_for(target), headers());
  if (auto result = worker_->compile(job, cancelled)) return code_of(*std::move(result), target);
  if (cancelled) throw CompileError("cancelled");
  return cuda::compile_cubin(source, target, &cancelled);
}

}  // namespace qfuse::cuda
