#pragma once

#include <cuda.h>

#include <string_view>

#include "core/shared_library.h"

namespace qfuse::cuda {

/// The CUDA driver's functions. It is opened at run time, so that qfuse starts without one.
struct Driver {
  void* library;

  QFUSE_SYMBOL(cuInit);
  QFUSE_SYMBOL(cuGetErrorString);
  QFUSE_SYMBOL(cuDeviceGetCount);
  QFUSE_SYMBOL(cuDeviceGet);
  QFUSE_SYMBOL(cuDeviceGetName);
  QFUSE_SYMBOL(cuDeviceGetAttribute);
  QFUSE_SYMBOL(cuDevicePrimaryCtxRetain);
  QFUSE_SYMBOL(cuCtxPushCurrent);
  QFUSE_SYMBOL(cuCtxPopCurrent);
  QFUSE_SYMBOL(cuCtxSynchronize);
  QFUSE_SYMBOL(cuMemAlloc);
  QFUSE_SYMBOL(cuMemFree);
  QFUSE_SYMBOL(cuMemAllocHost);
  QFUSE_SYMBOL(cuMemFreeHost);
  QFUSE_SYMBOL(cuMemcpyAsync);
  QFUSE_SYMBOL(cuMemcpyHtoD);
  QFUSE_SYMBOL(cuMemcpyDtoH);
  QFUSE_SYMBOL(cuMemcpyDtoD);
  QFUSE_SYMBOL(cuModuleLoadData);
  QFUSE_SYMBOL(cuModuleUnload);
  QFUSE_SYMBOL(cuModuleGetFunction);
  QFUSE_SYMBOL(cuFuncSetAttribute);
  QFUSE_SYMBOL(cuLaunchKernelEx);
  QFUSE_SYMBOL(cuTensorMapEncodeTiled);
  QFUSE_SYMBOL(cuTensorMapEncodeIm2col);
  QFUSE_SYMBOL(cuStreamCreate);
  QFUSE_SYMBOL(cuStreamDestroy);
  QFUSE_SYMBOL(cuStreamSynchronize);
  QFUSE_SYMBOL(cuStreamWaitEvent);
  QFUSE_SYMBOL(cuStreamIsCapturing);
  QFUSE_SYMBOL(cuStreamBeginCapture);
  QFUSE_SYMBOL(cuStreamEndCapture);
  QFUSE_SYMBOL(cuStreamGetCaptureInfo);
  QFUSE_SYMBOL(cuGraphInstantiateWithFlags);
  QFUSE_SYMBOL(cuGraphExecKernelNodeSetParams);
  QFUSE_SYMBOL(cuGraphLaunch);
  QFUSE_SYMBOL(cuGraphDestroy);
  QFUSE_SYMBOL(cuGraphExecDestroy);
  QFUSE_SYMBOL(cuEventCreate);
  QFUSE_SYMBOL(cuEventDestroy);
  QFUSE_SYMBOL(cuEventRecord);
  QFUSE_SYMBOL(cuEventSynchronize);
  QFUSE_SYMBOL(cuEventElapsedTime);
};

/// Throws Error if there is no usable driver.
const Driver& driver();

/// Throws Error, with the driver's reason, unless `result` is success.
void check(CUresult result, std::string_view doing);

}  // namespace qfuse::cuda
