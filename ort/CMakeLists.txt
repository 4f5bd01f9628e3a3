# libqfuse_ort, a plugin of ONNX Runtime. It needs that library's headers, but does not link to it.
find_path(ort_headers onnxruntime_cxx_api.h PATHS ${QFUSE_ORT_INCLUDE}
          PATH_SUFFIXES onnxruntime onnxruntime/core/session NO_DEFAULT_PATH NO_CACHE REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(qfuse_ort MODULE ${sources})
qfuse_unit_per_folder(qfuse_ort ${sources})
target_include_directories(qfuse_ort SYSTEM PRIVATE ${ort_headers})
target_compile_definitions(qfuse_ort PRIVATE ORT_API_MANUAL_INIT)
target_link_libraries(qfuse_ort PRIVATE qfuse::qfuse qfuse_onnx_proto)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# ONNX Runtime unloads plugins, but the threads of OpenMP outlive that.
target_link_options(qfuse_ort PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined
                    LINKER:-z,nodelete)
set_target_properties(qfuse_ort PROPERTIES LINK_DEPENDS ${exports} BUILD_WITH_INSTALL_RPATH ON
                                           INSTALL_RPATH $ORIGIN)
