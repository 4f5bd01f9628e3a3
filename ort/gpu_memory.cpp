#include "gpu_memory.h"

#include <map>
#include <mutex>

#include "pool.h"
#include "qfuse/error.h"
#include "status.h"

namespace qfuse::ort {
namespace {

constexpr std::uint32_t kNvidia = 0x10DE;

class Allocator : public OrtAllocator {
 public:
  explicit Allocator(int index)
      : OrtAllocator{.version = kApiVersion},
        index_(index),
        pool_([index](std::int64_t bytes) { return gpu_at(index).allocate(bytes); }) {
    Alloc = Reserve = [](OrtAllocator* self, std::size_t bytes) {
      return static_cast<Allocator*>(self)->allocate(bytes);
    };
    Free = [](OrtAllocator* self, void* address) {
      static_cast<Allocator*>(self)->pool_.free(address);
    };
    Info = [](const OrtAllocator* self) {
      return memory_of_gpu(static_cast<const Allocator*>(self)->index_);
    };
  }

 private:
  /// ONNX Runtime takes null for a failure, and reports that.
  void* allocate(std::size_t bytes) try {
    return pool_.allocate(static_cast<std::int64_t>(bytes));
  } catch (const Error&) {
    return nullptr;
  }

  int index_;
  Pool pool_;
};

bool is_gpu(const OrtMemoryDevice* device) {
  return Ort::GetEpApi().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_GPU &&
         Ort::GetEpApi().MemoryDevice_GetVendorId(device) == kNvidia;
}

bool is_host(const OrtMemoryDevice* device) {
  return Ort::GetEpApi().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU;
}

void copy_tensor(Ort::ConstValue source, Ort::UnownedValue destination) {
  const OrtEpApi& api = Ort::GetEpApi();
  const OrtMemoryDevice* from = api.Value_GetMemoryDevice(source);
  const OrtMemoryDevice* gpu = is_gpu(from) ? from : api.Value_GetMemoryDevice(destination);
  gpu_at(static_cast<int>(api.MemoryDevice_GetDeviceId(gpu)))
      .copy(destination.GetTensorMutableRawData(), source.GetTensorRawData(),
            static_cast<std::int64_t>(source.GetTensorSizeInBytes()));
}

OrtDataTransferImpl make_transfer() {
  OrtDataTransferImpl transfer{.ort_version_supported = kApiVersion};
  transfer.Release = [](OrtDataTransferImpl*) noexcept {};
  transfer.CanCopy = [](const OrtDataTransferImpl*, const OrtMemoryDevice* from,
                        const OrtMemoryDevice* to) noexcept {
    return is_gpu(from) ? is_gpu(to) || is_host(to) : is_host(from) && is_gpu(to);
  };
  transfer.CopyTensors = [](OrtDataTransferImpl*, const OrtValue** sources, OrtValue** destinations,
                            OrtSyncStream**, std::size_t count) noexcept {
    return status_of([&] {
      for (std::size_t i = 0; i < count; ++i)
        copy_tensor(Ort::ConstValue(sources[i]), Ort::UnownedValue(destinations[i]));
    });
  };
  return transfer;
}

}  // namespace

const Gpu& gpu_at(int index) {
  static std::mutex mutex;
  static std::map<int, Gpu> gpus;
  const std::lock_guard lock(mutex);
  return gpus.try_emplace(index, index).first->second;
}

const OrtMemoryInfo* memory_of_gpu(int index) {
  static std::mutex mutex;
  static std::map<int, const OrtMemoryInfo*> infos;
  const std::lock_guard lock(mutex);
  // Under CUDA's name, a tensor that is bound as "cuda" needs no copy.
  if (!infos.contains(index))
    infos[index] = Ort::MemoryInfo("Cuda", OrtMemoryInfoDeviceType_GPU, kNvidia, index,
                                   OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator)
                       .release();
  return infos[index];
}

void offer_gpu_memory(OrtEpFactory& factory) {
  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo* memory, const OrtKeyValuePairs*,
                               OrtAllocator** allocator) noexcept {
    return status_of([&] {
      *allocator = memory ? new Allocator(Ort::ConstMemoryInfo(memory).GetDeviceId()) : nullptr;
    });
  };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* allocator) noexcept {
    delete static_cast<Allocator*>(allocator);
  };
  factory.CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
    static OrtDataTransferImpl shared = make_transfer();
    *transfer = &shared;
    return OrtStatusPtr{};
  };
}

}  // namespace qfuse::ort
