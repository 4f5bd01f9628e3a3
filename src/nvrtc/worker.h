#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdio>
#include <optional>
#include <span>

#include "nvrtc/library.h"

// NVRTC parses one source at a time in each process, which keeps at most five cores busy. So
// further cores compile in processes of the program qfuse-compiler, which lies beside the library.

namespace qfuse::nvrtc {

/// One such process, for one thread. Its end stops the process.
class Worker {
 public:
  Worker(const Library& library, std::span<const Header> headers);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { stop(); }

  /// Empty from the moment that it is cancelled, or if the process did not start or has died.
  std::optional<Result> compile(const Job& job, const std::atomic<bool>& cancelled);

 private:
  void stop();

  pid_t process_ = 0;
  std::FILE* socket_ = nullptr;
};

/// The work of qfuse-compiler, whose standard input is the socket. Returns when that closes.
void serve_jobs();

}  // namespace qfuse::nvrtc
