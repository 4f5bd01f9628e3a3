#pragma once

#include <cstdint>
#include <memory>

namespace qfuse {

/// The memory of one GPU, for a program that binds tensors but does not link CUDA itself. Copies
/// name the same GPU, and any number of threads may use it.
class Gpu {
 public:
  /// How many CUDA devices there are. 0 without a usable driver.
  static int count();

  /// Throws Error if that device cannot be used.
  explicit Gpu(int index);

  /// Fit for binding. Freeing it does not wait for the GPU, so no queued work may still use it.
  std::shared_ptr<void> allocate(std::int64_t bytes) const;

  /// Copies after the work on `stream`, and returns once that is done. Either address may be in
  /// host memory.
  void copy(void* destination, const void* source, std::int64_t bytes,
            void* stream = nullptr) const;

  /// Returns once the work on `stream`, a cudaStream_t, is done.
  void wait(void* stream = nullptr) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace qfuse
