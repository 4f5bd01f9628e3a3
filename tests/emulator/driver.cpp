// The driver's functions that qfuse calls. All work is done by the time that a call returns.

#include <cuda.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "kernel.h"
#include "qfuse/error.h"

using qfuse::emulator::Kernel;
using qfuse::emulator::Launch;

struct CUgraph_st {
  std::vector<Launch> launches;
};

/// Time is the count of instructions.
struct CUevent_st {
  std::int64_t time = 0;
};

namespace {

std::mutex mutex;
qfuse::emulator::Ranges allocations;
std::atomic<std::int64_t> instructions;
thread_local std::string last_fault;

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

CUresult reporting(CUresult failure, const std::function<void()>& work) {
  try {
    work();
    return CUDA_SUCCESS;
  } catch (const qfuse::Error& error) {
    last_fault = error.what();
    return failure;
  }
}

/// For either of the driver's descriptions of a launch.
Launch launch_of(CUfunction function, const auto& grid, void** parameters) {
  const auto* kernel = reinterpret_cast<const Kernel*>(function);
  const auto* bytes = static_cast<const std::byte*>(parameters[0]);
  return {kernel,
          {grid.gridDimX, grid.gridDimY},
          grid.blockDimX,
          grid.sharedMemBytes,
          {bytes, bytes + kernel->parameter_bytes}};
}

CUresult run_now(const Launch& launch) {
  if (launch.threads > launch.kernel->most_threads || launch.blocks[0] == 0 ||
      launch.dynamic_bytes > launch.kernel->most_dynamic_bytes)
    return CUDA_ERROR_INVALID_VALUE;
  const std::scoped_lock lock(mutex);
  return reporting(CUDA_ERROR_ILLEGAL_ADDRESS, [&] { instructions += run(launch, allocations); });
}

}  // namespace

CUresult cuDriverGetVersion(int* driverVersion) {
  *driverVersion = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char** pStr) {
  *pStr = last_fault.c_str();
  return CUDA_SUCCESS;
}

// NVRTC asks for this, to cache its results.
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuDeviceGetCount(int* count) {
  *count = 1;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int len, CUdevice) {
  std::snprintf(name, len, "Emulator");
  return CUDA_SUCCESS;
}

// NVRTC knows no sm_81, so qfuse asks it for the PTX of sm_80.
CUresult cuDeviceGetAttribute(int* pi, CUdevice_attribute attrib, CUdevice) {
  switch (attrib) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *pi = 8; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *pi = 1; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *pi = 16; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: *pi = 164 << 10; break;
    default: *pi = 0;
  }
  return CUDA_SUCCESS;
}

CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice dev) {
  cuDeviceGetAttribute(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, dev);
  return cuDeviceGetAttribute(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, dev);
}

CUresult cuMemAllocHost(void** pp, size_t bytesize) {
  if (posix_memalign(pp, 256, bytesize) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
  auto* start = static_cast<std::byte*>(std::memset(*pp, qfuse::emulator::kPoison, bytesize));
  const std::scoped_lock lock(mutex);
  allocations[start] = start + bytesize;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* p) {
  const std::scoped_lock lock(mutex);
  allocations.erase(static_cast<std::byte*>(p));
  std::free(p);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* dptr, size_t bytesize) {
  return cuMemAllocHost(reinterpret_cast<void**>(dptr), bytesize);
}

CUresult cuMemFree(CUdeviceptr dptr) { return cuMemFreeHost(pointer(dptr)); }

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream) {
  std::memcpy(pointer(dst), pointer(src), ByteCount);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void* srcHost, size_t ByteCount, CUstream) {
  std::memcpy(pointer(dstDevice), srcHost, ByteCount);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream) {
  std::memcpy(dstHost, pointer(srcDevice), ByteCount);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream) {
  return cuMemcpyAsync(dstDevice, srcDevice, ByteCount, hStream);
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return reporting(CUDA_ERROR_INVALID_PTX, [&] {
    *module = reinterpret_cast<CUmodule>(new Kernel(static_cast<const char*>(image)));
  });
}

CUresult cuModuleUnload(CUmodule hmod) {
  delete reinterpret_cast<Kernel*>(hmod);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* hfunc, CUmodule hmod, const char*) {
  *hfunc = reinterpret_cast<CUfunction>(hmod);
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute, int value) {
  auto* kernel = reinterpret_cast<Kernel*>(hfunc);
  kernel->most_dynamic_bytes = value;
  return kernel->shared_bytes + value <= 163 << 10 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction f, void** kernelParams, void**) {
  return run_now(launch_of(f, *config, kernelParams));
}

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* captureStatus) {
  *captureStatus = CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph* phGraph, unsigned int) {
  *phGraph = new CUgraph_st;
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph) {
  delete hGraph;
  return CUDA_SUCCESS;
}

// A node is its place in the graph, which is its own executable.
CUresult cuGraphAddKernelNode(CUgraphNode* phGraphNode, CUgraph hGraph, const CUgraphNode*, size_t,
                              const CUDA_KERNEL_NODE_PARAMS* nodeParams) {
  *phGraphNode = reinterpret_cast<CUgraphNode>(hGraph->launches.size());
  hGraph->launches.push_back(launch_of(nodeParams->func, *nodeParams, nodeParams->kernelParams));
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* phGraphExec, CUgraph hGraph, unsigned long long) {
  *phGraphExec = reinterpret_cast<CUgraphExec>(hGraph);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                        const CUDA_KERNEL_NODE_PARAMS* nodeParams) {
  reinterpret_cast<CUgraph>(hGraphExec)->launches.at(reinterpret_cast<std::size_t>(hNode)) =
      launch_of(nodeParams->func, *nodeParams, nodeParams->kernelParams);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream) {
  for (const Launch& launch : reinterpret_cast<CUgraph>(hGraphExec)->launches)
    if (const CUresult result = run_now(launch); result != CUDA_SUCCESS) return result;
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* phEvent, unsigned int) {
  *phEvent = new CUevent_st;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent) {
  delete hEvent;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream) {
  hEvent->time = instructions;
  return CUDA_SUCCESS;
}

// So slow a GPU that the tuner repeats little.
CUresult cuEventElapsedTime(float* pMilliseconds, CUevent hStart, CUevent hEnd) {
  *pMilliseconds = static_cast<float>(hEnd->time - hStart->time) / 1e4F;
  return CUDA_SUCCESS;
}

// The others have nothing to do. cuda.h's macros give them their versions.
extern "C" CUresult succeed() { return CUDA_SUCCESS; }
#define QUOTED(name) #name
#define SUCCEEDS(name) [[gnu::alias("succeed")]] CUresult idle_##name() asm(QUOTED(name))
SUCCEEDS(cuInit);
SUCCEEDS(cuDeviceGet);
SUCCEEDS(cuDevicePrimaryCtxRetain);
SUCCEEDS(cuCtxPushCurrent);
SUCCEEDS(cuCtxPopCurrent);
SUCCEEDS(cuCtxGetDevice);
SUCCEEDS(cuThreadExchangeStreamCaptureMode);
SUCCEEDS(cuMemAllocAsync);
SUCCEEDS(cuMemFreeAsync);
SUCCEEDS(cuTensorMapEncodeTiled);
SUCCEEDS(cuTensorMapEncodeIm2col);
SUCCEEDS(cuStreamCreate);
SUCCEEDS(cuStreamDestroy);
SUCCEEDS(cuStreamSynchronize);
SUCCEEDS(cuStreamWaitEvent);
SUCCEEDS(cuGraphKernelNodeSetAttribute);
SUCCEEDS(cuGraphAddDependencies);
SUCCEEDS(cuGraphExecDestroy);
SUCCEEDS(cuEventRecordWithFlags);
SUCCEEDS(cuEventSynchronize);
