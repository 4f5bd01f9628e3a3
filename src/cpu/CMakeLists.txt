find_package(OpenMP REQUIRED)
qfuse_component(cpu USES qfuse_plan)
target_link_libraries(qfuse_cpu PRIVATE OpenMP::OpenMP_CXX)

# Compiles kernels/FOLDER/NAME.cpp with these flags, or leaves it out on other processors.
function(qfuse_kernels folder name)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "${${folder}_processors}")
    set_source_files_properties(kernels/${folder}/${name}.cpp PROPERTIES COMPILE_OPTIONS "${ARGN}")
  else()
    set_source_files_properties(kernels/${folder}/${name}.cpp PROPERTIES HEADER_FILE_ONLY ON)
  endif()
endfunction()

set(x86_processors "x86_64|AMD64|amd64")
set(avx2 -mavx2 -mfma -mf16c)
set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
qfuse_kernels(x86 avx2 ${avx2})
qfuse_kernels(x86 avx_vnni ${avx2} -mavxvnni)
qfuse_kernels(x86 avx512 ${avx512})
qfuse_kernels(x86 avx512_vnni ${avx512} -mavx512vnni)

set(arm_processors "aarch64|arm64")
qfuse_kernels(arm neon_dot -march=armv8.2-a+dotprod)
