#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cuda/runtime/driver.h"
#include "cuda/target.h"
#include "plan/backend.h"

namespace qfuse::cuda {

/// A GPU in its primary context, which qfuse shares with PyTorch and the CUDA runtime.
/// Copies name the same device.
class Device {
 public:
  /// Throws Error if there is no such device.
  explicit Device(int ordinal);

  /// That of the calling thread's CUDA context, as cudaSetDevice() leaves it, or else 0.
  static int current_ordinal();

  /// Makes the context current on this thread for as long as it lives. Calls in it, such as
  /// allocations, do not end the application's stream captures.
  class Scope {
   public:
    explicit Scope(CUcontext context);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };
  [[nodiscard]] Scope use() const { return Scope(context_); }

  const std::string& name() const { return name_; }
  const Target& target() const { return target_; }

  /// The stream of the copies below, which return when they are done.
  CUstream stream() const { return streams_.work; }

  /// Neither this nor freeing waits for the GPU, so no queued work may still use what is freed.
  plan::Memory allocate(std::int64_t bytes) const;
  void upload(void* destination, std::span<const std::byte> source) const;
  void download(std::span<std::byte> destination, const void* source) const;
  /// Repeats `pattern` over `bytes` bytes.
  void fill(void* destination, std::int64_t bytes, std::span<const std::byte> pattern) const;
  plan::Memory allocate_copy_of(std::span<const std::byte> source) const;

  /// The kernel `entry` of a cubin, which stays loaded as long as the handle lives.
  std::shared_ptr<CUfunc_st> load_kernel(const std::string& cubin, const std::string& entry,
                                         std::int64_t shared_bytes) const;

  /// A stream that does not synchronise with the default one.
  std::shared_ptr<CUstream_st> make_stream() const;

  std::shared_ptr<CUevent_st> make_event(CUevent_flags flags = CU_EVENT_DEFAULT) const;

  /// Microseconds for each of `repeats` calls of `work`, queued back to back on one stream.
  std::vector<double> time(const std::function<void(CUstream)>& work, int repeats) const;

  /// Shared ownership of a driver handle, which is destroyed in this device's context.
  template <class T>
  std::shared_ptr<T> own(T* handle, CUresult (*destroy)(T*)) const {
    return {handle, [context = context_, destroy](T* owned) {
              if (is_lost_to_fork()) return;
              const Scope scope(context);
              destroy(owned);
            }};
  }

 private:
  /// One pair for each GPU, for the life of the process.
  struct Streams {
    CUstream work = nullptr;
    CUstream memory = nullptr;
  };

  CUcontext context_ = nullptr;
  Streams streams_;
  bool has_memory_pools_ = false;
  std::string name_;
  Target target_;
};

inline CUdeviceptr device_address(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

}  // namespace qfuse::cuda
