#include "qfuse/gpu.h"

#include "core/error.h"
#include "cuda/runtime/device.h"

namespace qfuse {

struct Gpu::State {
  cuda::Device device;
};

int Gpu::count() {
  try {
    int found = 0;
    return cuda::driver().cuDeviceGetCount(&found) == CUDA_SUCCESS ? found : 0;
  } catch (const Error&) {
    return 0;
  }
}

Gpu::Gpu(int index) : state_(std::make_shared<State>(State{cuda::Device(index)})) {}

std::shared_ptr<void> Gpu::allocate(std::int64_t bytes) const {
  return state_->device.allocate(bytes);
}

void Gpu::copy(void* destination, const void* source, std::int64_t bytes, void* stream) const {
  if (bytes <= 0) return;
  const cuda::Device::Scope scope = state_->device.use();
  cuda::check(
      cuda::driver().cuMemcpyAsync(cuda::device_address(destination), cuda::device_address(source),
                                   bytes, static_cast<CUstream>(stream)),
      "copying");
  wait(stream);
}

void Gpu::wait(void* stream) const {
  const cuda::Device::Scope scope = state_->device.use();
  cuda::check(cuda::driver().cuStreamSynchronize(static_cast<CUstream>(stream)),
              "waiting for a stream");
}

}  // namespace qfuse
