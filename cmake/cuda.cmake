# qfuse_cuda_headers gives cuda.h, nvrtc.h and QFUSE_NVRTC_DIR, the folder of libnvrtc.so.13.
# QFUSE_NVRTC12_DIR is where libnvrtc.so.12 may be, for older GPUs and drivers.
# They come from a CUDA 13 toolkit if there is one, else from NVIDIA's Python packages.
# Nothing is linked: the driver and NVRTC are opened at run time. NVRTC opens
# libnvrtc-builtins.so.13.* by name alone, so whoever opens it from this folder opens that first.

if(DEFINED ENV{CUDA_HOME})
  set(cuda_root $ENV{CUDA_HOME})
else()
  set(cuda_root /usr/local/cuda)
endif()

if(EXISTS ${cuda_root}/include/cuda.h AND EXISTS ${cuda_root}/include/nvrtc.h
   AND EXISTS ${cuda_root}/lib64/libnvrtc.so.13)
  set(nvrtc_dir ${cuda_root}/lib64)
else()
  set(packages ${PROJECT_BINARY_DIR}/nvidia)
  set(cuda_root ${packages}/nvidia/cu13)
  set(nvrtc_dir ${cuda_root}/lib)
  set(requirements ${PROJECT_SOURCE_DIR}/requirements/cuda.txt)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${requirements})
  if(${requirements} IS_NEWER_THAN ${packages}/installed)
    message(STATUS "No CUDA 13 toolkit: installing NVIDIA's Python packages")
    find_package(Python3 REQUIRED COMPONENTS Interpreter)
    execute_process(COMMAND ${Python3_EXECUTABLE} -m venv --clear ${packages}
                    COMMAND_ERROR_IS_FATAL ANY)
    execute_process(COMMAND ${packages}/bin/pip install --quiet --target ${packages}
                            --requirement ${requirements} COMMAND_ERROR_IS_FATAL ANY)
    file(TOUCH ${packages}/installed)
  endif()
endif()
message(STATUS "CUDA headers and NVRTC: ${cuda_root}")

# A wheel depends on NVIDIA's package, which pip installs beside it. dlopen expands the variable.
set(nvrtc12_dir $ORIGIN)
if(SKBUILD)
  set(nvrtc_dir $ORIGIN/../nvidia/cu13/lib)
  set(nvrtc12_dir $ORIGIN/../nvidia/cuda_nvrtc/lib)
endif()

add_library(qfuse_cuda_headers INTERFACE)
target_include_directories(qfuse_cuda_headers SYSTEM INTERFACE ${cuda_root}/include)
target_compile_definitions(qfuse_cuda_headers INTERFACE QFUSE_NVRTC_DIR="${nvrtc_dir}"
                                                        QFUSE_NVRTC12_DIR="${nvrtc12_dir}")
