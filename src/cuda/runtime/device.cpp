#include "cuda/runtime/device.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "core/interrupt.h"

namespace qfuse::cuda {
namespace {

CUresult free_memory(void* memory) { return driver().cuMemFree(device_address(memory)); }

}  // namespace

// A failure to switch shows in the next call, and destructors use this too.
Device::Scope::Scope(CUcontext context) {
  driver().cuCtxPushCurrent(context);
  driver().cuThreadExchangeStreamCaptureMode(&capture_mode_);
}

Device::Scope::~Scope() {
  driver().cuThreadExchangeStreamCaptureMode(&capture_mode_);
  CUcontext ours = nullptr;
  driver().cuCtxPopCurrent(&ours);
}

int Device::current_ordinal() {
  CUdevice device = 0;
  return driver().cuCtxGetDevice(&device) == CUDA_SUCCESS ? device : 0;
}

Device::Device(int ordinal) {
  const Driver& api = driver();
  int count = 0;
  check(api.cuDeviceGetCount(&count), "counting devices");
  if (ordinal < 0 || ordinal >= count)
    fail("there is no CUDA device {}: this machine has {}", ordinal, count);
  CUdevice device = 0;
  check(api.cuDeviceGet(&device, ordinal), "opening the device");

  std::array<char, 256> name{};
  check(api.cuDeviceGetName(name.data(), name.size(), device), "naming the device");
  name_ = name.data();
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(api.cuDeviceGetAttribute(&value, which, device), "describing the device");
    return value;
  };
  target_ = {.sm = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                   attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
             .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
             .shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)};
  if (target_.sm < 61) fail("{} is sm_{}; qfuse needs sm_61 or newer", name_, target_.sm);
  target_.tensor_cores = has_tensor_cores(target_.sm, name_);
  target_.is_partition = name_.find(" MIG ") != std::string::npos;
  target_.has_cuda12_driver = api.version < 13000;
  has_memory_pools_ = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0;

  // Never released: handles may outlive every Device, and making the context again is slow.
  check(api.cuDevicePrimaryCtxRetain(&context_, device), "creating the device's context");

  static std::mutex mutex;
  static std::map<int, Streams> streams_by_ordinal;
  const std::scoped_lock lock(mutex);
  const Scope scope = use();
  Streams& streams = streams_by_ordinal[ordinal];
  for (CUstream* stream : {&streams.work, &streams.memory})
    if (*stream == nullptr)
      check(api.cuStreamCreate(stream, CU_STREAM_NON_BLOCKING), "creating a stream");
  streams_ = streams;
}

plan::Memory Device::allocate(std::int64_t bytes) const {
  const Scope scope = use();
  const Driver& api = driver();
  const std::string doing = formatted("allocating {} bytes on {}", bytes, name_);
  const std::size_t size = std::max<std::int64_t>(bytes, 1);
  CUdeviceptr address = 0;
  if (!has_memory_pools_) {
    check(api.cuMemAlloc(&address, size), doing);
    return own(reinterpret_cast<void*>(address), free_memory);
  }
  // cuMemFree would wait for all streams of the application.
  check(api.cuMemAllocAsync(&address, size, streams_.memory), doing);
  plan::Memory memory(reinterpret_cast<void*>(address),
                      [context = context_, stream = streams_.memory](void* owned) {
                        if (is_lost_to_fork()) return;
                        const Scope freeing(context);
                        driver().cuMemFreeAsync(device_address(owned), stream);
                        driver().cuStreamSynchronize(stream);  // The pool gives it back here.
                      });
  check(api.cuStreamSynchronize(streams_.memory), doing);
  return memory;
}

void Device::upload(void* destination, std::span<const std::byte> source) const {
  const Scope scope = use();
  check(driver().cuMemcpyHtoDAsync(device_address(destination), source.data(), source.size(),
                                   stream()),
        "copying to the device");
  check(driver().cuStreamSynchronize(stream()), "copying to the device");
}

void Device::download(std::span<std::byte> destination, const void* source) const {
  const Scope scope = use();
  check(driver().cuMemcpyDtoHAsync(destination.data(), device_address(source), destination.size(),
                                   stream()),
        "copying from the device");
  check(driver().cuStreamSynchronize(stream()), "copying from the device");
}

void Device::fill(void* destination, std::int64_t bytes, std::span<const std::byte> pattern) const {
  upload(destination, pattern.first(std::min(bytes, std::ssize(pattern))));
  const Scope scope = use();
  const CUdeviceptr start = device_address(destination);
  for (std::int64_t filled = std::ssize(pattern); filled < bytes; filled *= 2)
    check(driver().cuMemcpyDtoDAsync(start + filled, start, std::min(filled, bytes - filled),
                                     stream()),
          "filling memory");
  check(driver().cuStreamSynchronize(stream()), "filling memory");
}

plan::Memory Device::allocate_copy_of(std::span<const std::byte> source) const {
  if (source.empty()) return nullptr;
  plan::Memory memory = allocate(std::ssize(source));
  upload(memory.get(), source);
  return memory;
}

std::shared_ptr<CUfunc_st> Device::load_kernel(const std::string& cubin, const std::string& entry,
                                               std::int64_t shared_bytes) const {
  const Scope scope = use();
  const Driver& api = driver();
  CUmodule module = nullptr;
  check(api.cuModuleLoadData(&module, cubin.data()), "loading a kernel");
  const std::shared_ptr<CUmod_st> owner = own(module, api.cuModuleUnload);
  CUfunction function = nullptr;
  check(api.cuModuleGetFunction(&function, module, entry.c_str()), "loading a kernel");
  check_launch(api.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      static_cast<int>(shared_bytes)),
               "reserving shared memory");
  // Kernels can overlap only while they agree on how much of L1 is shared memory.
  if (target_.overlaps_launches())
    check(api.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                 CU_SHAREDMEM_CARVEOUT_MAX_SHARED),
          "reserving shared memory");
  return {owner, function};
}

std::shared_ptr<CUstream_st> Device::make_stream() const {
  const Scope scope = use();
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
  return own(stream, driver().cuStreamDestroy);
}

std::shared_ptr<CUevent_st> Device::make_event(CUevent_flags flags) const {
  const Scope scope = use();
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, flags), "creating an event");
  return own(event, driver().cuEventDestroy);
}

std::vector<double> Device::time(const std::function<void(CUstream)>& work, int repeats) const {
  const Scope scope = use();
  const Driver& api = driver();
  const std::shared_ptr<CUstream_st> stream = make_stream();
  std::vector<std::shared_ptr<CUevent_st>> marks;
  for (int i = 0; i <= repeats; ++i) marks.push_back(make_event());
  // A short queue keeps the GPU busy, and lets an interrupt end the work soon.
  constexpr int kMostQueued = 8;
  try {
    for (int i = 0; i <= repeats; ++i) {
      if (i > kMostQueued)
        check(api.cuEventSynchronize(marks[i - kMostQueued].get()), "running kernels");
      poll_interrupt();
      check(api.cuEventRecord(marks[i].get(), stream.get()), "recording an event");
      if (i < repeats) work(stream.get());
    }
  } catch (...) {
    api.cuStreamSynchronize(stream.get());  // The caller is about to free the work's memory.
    throw;
  }
  check(api.cuStreamSynchronize(stream.get()), "running kernels");

  std::vector<double> microseconds;
  for (int i = 0; i < repeats; ++i) {
    float milliseconds = 0;
    check(api.cuEventElapsedTime(&milliseconds, marks[i].get(), marks[i + 1].get()), "timing");
    microseconds.push_back(1000.0 * milliseconds);
  }
  return microseconds;
}

}  // namespace qfuse::cuda
