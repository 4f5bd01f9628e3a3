// A GPU whose kernels do nothing. It takes the cubins of the mock NVRTC, if they are for its kind.
//
//   MOCK_SM       its kind, 90 by default
//   MOCK_BYTES    the most that one allocation may take
//   MOCK_SPEED_UP by how many hundredths of a percent each timing is shorter than the one before
//   MOCK_VERSION  the driver's, 13000 by default

#include <cuda.h>

#include <cstdio>
#include <cstdlib>

namespace {

long setting(const char* variable, long otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::atol(text) : otherwise;
}

int sm() { return static_cast<int>(setting("MOCK_SM", 90)); }

}  // namespace

CUresult cuDriverGetVersion(int* driverVersion) {
  *driverVersion = static_cast<int>(setting("MOCK_VERSION", 13000));
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** pStr) {
  *pStr = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "a kernel for another GPU";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = 1;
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

CUresult cuMemAlloc(CUdeviceptr* dptr, size_t bytesize) {
  *dptr = 1 << 20;
  const bool fits = static_cast<long>(bytesize) <= setting("MOCK_BYTES", 1L << 36);
  return fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuModuleLoadData(CUmodule*, const void* image) {
  int kind = 0;
  std::sscanf(static_cast<const char*>(image), "-arch=sm_%d", &kind);
  return kind == sm() ? CUDA_SUCCESS : CUDA_ERROR_NO_BINARY_FOR_GPU;
}

CUresult cuStreamGetCaptureInfo(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                const CUgraphNode** dependencies_out, const CUgraphEdgeData**,
                                size_t* numDependencies_out) {
  static const CUgraphNode node = nullptr;
  *dependencies_out = &node;
  *numDependencies_out = 1;
  return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float* pMilliseconds, CUevent, CUevent) {
  static float milliseconds = 0.1F;
  milliseconds *= 1 - static_cast<float>(setting("MOCK_SPEED_UP", 0)) / 10000;
  *pMilliseconds = milliseconds;
  return CUDA_SUCCESS;
}

// These ignore their arguments. The label is the name as cuda.h versions it.
#define QUOTED(name) #name
#define SUCCEEDS(name)                         \
  CUresult succeed_##name() asm(QUOTED(name)); \
  CUresult succeed_##name() { return CUDA_SUCCESS; }

SUCCEEDS(cuInit)
SUCCEEDS(cuDeviceGet)
SUCCEEDS(cuDevicePrimaryCtxRetain)
SUCCEEDS(cuCtxPushCurrent)
SUCCEEDS(cuCtxPopCurrent)
SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuMemFree)
SUCCEEDS(cuMemAllocHost)
SUCCEEDS(cuMemFreeHost)
SUCCEEDS(cuMemcpyAsync)
SUCCEEDS(cuMemcpyHtoD)
SUCCEEDS(cuMemcpyDtoH)
SUCCEEDS(cuMemcpyDtoD)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuModuleGetFunction)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuLaunchKernelEx)
SUCCEEDS(cuTensorMapEncodeTiled)
SUCCEEDS(cuTensorMapEncodeIm2col)
SUCCEEDS(cuStreamCreate)
SUCCEEDS(cuStreamDestroy)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuStreamWaitEvent)
SUCCEEDS(cuStreamIsCapturing)
SUCCEEDS(cuStreamBeginCapture)
SUCCEEDS(cuStreamEndCapture)
SUCCEEDS(cuGraphInstantiateWithFlags)
SUCCEEDS(cuGraphExecKernelNodeSetParams)
SUCCEEDS(cuGraphLaunch)
SUCCEEDS(cuGraphDestroy)
SUCCEEDS(cuGraphExecDestroy)
SUCCEEDS(cuEventCreate)
SUCCEEDS(cuEventDestroy)
SUCCEEDS(cuEventRecord)
SUCCEEDS(cuEventSynchronize)
