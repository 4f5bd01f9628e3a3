#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <string>

#include "cuda/target.h"
#include "nvrtc/worker.h"
#include "qfuse/error.h"

namespace qfuse::cuda {

/// Contraction is off because the CPU and the GPU must round an epilogue alike.
inline constexpr std::array kCompilerOptions{"-std=c++20", "-default-device", "-fmad=false",
                                             "-device-int128", "-w"};

/// Holds the compiler's log.
class CompileError : public Error {
 public:
  using Error::Error;
};

/// Compiles a kernel's source, which may include the embedded headers, to a cubin. Needs no GPU,
/// and may be called from several threads. Throws CompileError, or Error if NVRTC is missing.
/// For a GPU that is newer than NVRTC it gives PTX, which the driver compiles as it loads it.
/// Setting `cancelled` ends it early, with a CompileError.
std::string compile_cubin(const std::string& source, const Target& target,
                          const std::atomic<bool>* cancelled = nullptr);

/// Does the same in a process of its own, for one thread and one target. Where an installation
/// lacks the program, or may not start it, the calling thread compiles.
class CompilerProcess {
 public:
  std::string compile_cubin(const std::string& source, const Target& target,
                            const std::atomic<bool>& cancelled);

 private:
  std::optional<nvrtc::Worker> worker_;
};

}  // namespace qfuse::cuda
