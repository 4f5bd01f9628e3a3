find_package(OpenMP REQUIRED)

qfuse_component(cuda USES qfuse_plan qfuse_nvrtc OpenMP::OpenMP_CXX)

# The kernels are compiled at run time, so the library carries their text.
set(kernel_folder ${CMAKE_CURRENT_SOURCE_DIR})
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS ${kernel_folder}/*.cuh)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${kernel_folder} -DOUTPUT=${embedded} -P
          ${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake
  DEPENDS ${kernel_files} ${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake
  VERBATIM)
target_sources(qfuse_cuda PRIVATE ${embedded})
