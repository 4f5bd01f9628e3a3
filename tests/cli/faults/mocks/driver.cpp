// A GPU whose kernels do nothing. It takes the cubins of the mock NVRTC, if they are for its kind.
//
//   MOCK_SM       its kind, 90 by default
//   MOCK_BYTES    the most that one allocation may take
//   MOCK_SPEED_UP by how many hundredths of a percent each timing is shorter than the one before
//   MOCK_BRANCHED the time of a graph whose branches join, in percent of any other's
//   MOCK_START    what cuInit returns
//   MOCK_REFUSES  kernels with this in their source cannot be launched
//   MOCK_GPUS     how many there are; the last is the current one
//   MOCK_VERSION  the driver's, 13000 by default

#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

long setting(const char* variable, long otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::atol(text) : otherwise;
}

int sm() { return static_cast<int>(setting("MOCK_SM", 90)); }

int version() { return static_cast<int>(setting("MOCK_VERSION", 13000)); }

bool last_graph_has_branches = false;

}  // namespace

CUresult cuDriverGetVersion(int* driverVersion) {
  *driverVersion = version();
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned int) { return static_cast<CUresult>(setting("MOCK_START", 0)); }

CUresult cuCtxGetDevice(CUdevice* device) {
  *device = static_cast<CUdevice>(setting("MOCK_GPUS", 1)) - 1;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** pStr) {
  *pStr = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "a fault of the mock";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = static_cast<int>(setting("MOCK_GPUS", 1));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int len, CUdevice) {
  std::snprintf(name, len, "Mock sm_%d", sm());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* pi, CUdevice_attribute attrib, CUdevice) {
  switch (attrib) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *pi = sm() / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *pi = sm() % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *pi = 100; break;
    default: *pi = (sm() == 90 ? 228 : 100) << 10;  // shared memory
  }
  return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void** pp, size_t bytesize) {
  *pp = std::calloc(bytesize, 1);
  return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr* dptr, size_t bytesize, CUstream) {
  *dptr = 1 << 20;
  const bool fits = static_cast<long>(bytesize) <= setting("MOCK_BYTES", 1L << 36);
  return fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

// A module, and its function, is not null if it is refused.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const auto* text = static_cast<const char*>(image);
  const char* refused = std::getenv("MOCK_REFUSES");
  const bool is_refused = refused != nullptr && std::strstr(text, refused) != nullptr;
  *module = is_refused ? reinterpret_cast<CUmodule>(module) : nullptr;
  if (version() < 13000 && std::strstr(text, "by NVRTC 13")) return CUDA_ERROR_INVALID_IMAGE;
  int kind = 0;
  if (std::sscanf(text, "-arch=compute_%d", &kind) == 1 && kind <= sm()) return CUDA_SUCCESS;
  std::sscanf(text, "-arch=sm_%d", &kind);
  return kind == sm() ? CUDA_SUCCESS : CUDA_ERROR_NO_BINARY_FOR_GPU;
}

CUresult cuModuleGetFunction(CUfunction* hfunc, CUmodule hmod, const char*) {
  *hfunc = reinterpret_cast<CUfunction>(hmod);
  return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph*, unsigned int) {
  last_graph_has_branches = false;
  return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode*, CUgraph, const CUgraphNode*, size_t numDependencies,
                              const CUDA_KERNEL_NODE_PARAMS* nodeParams) {
  if (numDependencies > 1) last_graph_has_branches = true;
  return nodeParams->func == nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CLUSTER_SIZE;
}

CUresult elapsed_time(float* pMilliseconds, CUevent, CUevent) asm("cuEventElapsedTime");
CUresult elapsed_time(float* pMilliseconds, CUevent, CUevent) {
  static float milliseconds = 0.1F;
  milliseconds *= 1 - static_cast<float>(setting("MOCK_SPEED_UP", 0)) / 10000;
  *pMilliseconds = milliseconds;
  if (last_graph_has_branches)
    *pMilliseconds *= static_cast<float>(setting("MOCK_BRANCHED", 100)) / 100;
  return CUDA_SUCCESS;
}

// An older driver lacks these two.
CUresult cuEventElapsedTime(float* pMilliseconds, CUevent hStart, CUevent hEnd) {
  return version() >= 12080 ? elapsed_time(pMilliseconds, hStart, hEnd) : CUDA_ERROR_NOT_FOUND;
}

CUresult cuGraphAddDependencies(CUgraph, const CUgraphNode*, const CUgraphNode*,
                                const CUgraphEdgeData*, size_t) {
  return version() >= 12030 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

// These ignore their arguments. The label is the name as cuda.h versions it.
#define QUOTED(name) #name
#define SUCCEEDS(name)                         \
  CUresult succeed_##name() asm(QUOTED(name)); \
  CUresult succeed_##name() { return CUDA_SUCCESS; }

SUCCEEDS(cuDeviceGet)
SUCCEEDS(cuDevicePrimaryCtxRetain)
SUCCEEDS(cuCtxPushCurrent)
SUCCEEDS(cuCtxPopCurrent)
SUCCEEDS(cuThreadExchangeStreamCaptureMode)
SUCCEEDS(cuMemAlloc)
SUCCEEDS(cuMemFree)
SUCCEEDS(cuMemFreeAsync)
SUCCEEDS(cuMemFreeHost)
SUCCEEDS(cuMemcpyAsync)
SUCCEEDS(cuMemcpyHtoDAsync)
SUCCEEDS(cuMemcpyDtoHAsync)
SUCCEEDS(cuMemcpyDtoDAsync)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuLaunchKernelEx)
SUCCEEDS(cuTensorMapEncodeTiled)
SUCCEEDS(cuTensorMapEncodeIm2col)
SUCCEEDS(cuStreamCreate)
SUCCEEDS(cuStreamDestroy)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuStreamWaitEvent)
SUCCEEDS(cuStreamIsCapturing)
SUCCEEDS(cuGraphInstantiateWithFlags)
SUCCEEDS(cuGraphExecKernelNodeSetParams)
SUCCEEDS(cuGraphKernelNodeSetAttribute)
SUCCEEDS(cuGraphLaunch)
SUCCEEDS(cuGraphDestroy)
SUCCEEDS(cuGraphExecDestroy)
SUCCEEDS(cuEventCreate)
SUCCEEDS(cuEventDestroy)
SUCCEEDS(cuEventRecord)
SUCCEEDS(cuEventRecordWithFlags)
SUCCEEDS(cuEventSynchronize)
