find_package(OpenMP REQUIRED)
qfuse_component(cpu USES qfuse_plan)
target_link_libraries(qfuse_cpu PRIVATE OpenMP::OpenMP_CXX)

# Compiles kernels/x86/NAME.cpp with these flags, or leaves it out on other processors.
function(qfuse_x86_kernels name)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
    set_source_files_properties(kernels/x86/${name}.cpp PROPERTIES COMPILE_OPTIONS "${ARGN}")
  else()
    set_source_files_properties(kernels/x86/${name}.cpp PROPERTIES HEADER_FILE_ONLY ON)
  endif()
endfunction()

set(avx2 -mavx2 -mfma -mf16c)
set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
qfuse_x86_kernels(avx2 ${avx2})
qfuse_x86_kernels(avx_vnni ${avx2} -mavxvnni)
qfuse_x86_kernels(avx512 ${avx512})
qfuse_x86_kernels(avx512_vnni ${avx512} -mavx512vnni)
