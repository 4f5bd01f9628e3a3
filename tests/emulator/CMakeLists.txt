# A CUDA driver that interprets PTX on the CPU, in build/emulator. See docs/internals.md.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)

find_package(OpenMP REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(qfuse_emulator MODULE EXCLUDE_FROM_ALL ${sources})
qfuse_unit_per_folder(qfuse_emulator ${sources})
set_target_properties(qfuse_emulator PROPERTIES PREFIX "" OUTPUT_NAME libcuda.so.1 SUFFIX "")
target_compile_options(qfuse_emulator PRIVATE -frounding-math)
target_link_libraries(qfuse_emulator PRIVATE qfuse_core qfuse_cuda_headers OpenMP::OpenMP_CXX)
