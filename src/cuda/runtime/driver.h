#pragma once

#include <cuda.h>

#include <string_view>

#include "core/shared_library.h"

namespace qfuse::cuda {

/// The CUDA driver's functions. It is opened at run time, so that qfuse starts without one.
struct Driver {
  void* library;
  int version;  ///< 12020 for CUDA 12.2.

  QFUSE_SYMBOL(cuInit);
  QFUSE_SYMBOL(cuGetErrorString);
  QFUSE_SYMBOL(cuDeviceGetCount);
  QFUSE_SYMBOL(cuDeviceGet);
  QFUSE_SYMBOL(cuDeviceGetName);
  QFUSE_SYMBOL(cuDeviceGetAttribute);
  QFUSE_SYMBOL(cuDevicePrimaryCtxRetain);
  QFUSE_SYMBOL(cuCtxPushCurrent);
  QFUSE_SYMBOL(cuCtxPopCurrent);
  QFUSE_SYMBOL(cuCtxGetDevice);
  QFUSE_SYMBOL(cuThreadExchangeStreamCaptureMode);
  QFUSE_SYMBOL(cuMemAlloc);
  QFUSE_SYMBOL(cuMemFree);
  QFUSE_SYMBOL(cuMemAllocAsync);
  QFUSE_SYMBOL(cuMemFreeAsync);
  QFUSE_SYMBOL(cuMemAllocHost);
  QFUSE_SYMBOL(cuMemFreeHost);
  QFUSE_SYMBOL(cuMemcpyAsync);
  QFUSE_SYMBOL(cuMemcpyHtoDAsync);
  QFUSE_SYMBOL(cuMemcpyDtoHAsync);
  QFUSE_SYMBOL(cuMemcpyDtoDAsync);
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
  QFUSE_SYMBOL(cuGraphCreate);
  QFUSE_SYMBOL(cuGraphAddKernelNode);
  QFUSE_SYMBOL(cuGraphKernelNodeSetAttribute);
  QFUSE_SYMBOL(cuGraphInstantiateWithFlags);
  QFUSE_SYMBOL(cuGraphExecKernelNodeSetParams);
  QFUSE_SYMBOL(cuGraphLaunch);
  QFUSE_SYMBOL(cuGraphDestroy);
  QFUSE_SYMBOL(cuGraphExecDestroy);
  QFUSE_SYMBOL(cuEventCreate);
  QFUSE_SYMBOL(cuEventDestroy);
  QFUSE_SYMBOL(cuEventRecord);
  QFUSE_SYMBOL(cuEventRecordWithFlags);
  QFUSE_SYMBOL(cuEventSynchronize);

  decltype(&::cuEventElapsedTime) cuEventElapsedTime = find_symbol<decltype(&::cuEventElapsedTime)>(
      library, version >= 12080 ? "cuEventElapsedTime_v2" : "cuEventElapsedTime");

  /// Null before CUDA 12.3, whose graphs cannot overlap launches.
  decltype(&::cuGraphAddDependencies) cuGraphAddDependencies =
      version >= 12030
          ? find_symbol<decltype(&::cuGraphAddDependencies)>(library, "cuGraphAddDependencies_v2")
          : nullptr;
};

/// The driver found a kernel or a launch beyond this GPU, and nothing ran. The context is unharmed.
class LaunchRefused : public Error {
 public:
  using Error::Error;
};

/// Throws Error if there is no usable driver.
const Driver& driver();

/// Whether the process was forked after the driver had started. It may then make no call at all.
bool is_lost_to_fork();

/// Whether the machine has an NVIDIA GPU, usable or not, that CUDA_VISIBLE_DEVICES does not hide.
bool has_nvidia_gpu();

/// Throws Error, with the driver's reason, unless `result` is success.
void check(CUresult result, std::string_view doing);

/// The same for loading or launching a kernel, where it may be LaunchRefused.
void check_launch(CUresult result, std::string_view doing);

}  // namespace qfuse::cuda
