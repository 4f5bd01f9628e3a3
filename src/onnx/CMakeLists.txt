find_package(Protobuf REQUIRED)
find_file(QFUSE_ONNX_PROTO onnx/onnx.proto REQUIRED)

# A package of our own keeps the classes apart from those of an ONNX library in the same process.
file(READ ${QFUSE_ONNX_PROTO} schema)
string(REPLACE "package onnx;" "package qfuse.onnx.proto;" schema "${schema}")
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(CONFIGURE OUTPUT ${generated}/qfuse_onnx.proto CONTENT "@schema@" @ONLY)
add_custom_command(
  OUTPUT ${generated}/qfuse_onnx.pb.cc ${generated}/qfuse_onnx.pb.h
  COMMAND protobuf::protoc --cpp_out=lite:. qfuse_onnx.proto
  WORKING_DIRECTORY ${generated}
  DEPENDS ${generated}/qfuse_onnx.proto)

add_library(qfuse_onnx_proto STATIC ${generated}/qfuse_onnx.pb.cc)
target_compile_options(qfuse_onnx_proto PRIVATE -w -O1)
target_include_directories(qfuse_onnx_proto SYSTEM PUBLIC ${generated})
target_link_libraries(qfuse_onnx_proto PUBLIC protobuf::libprotobuf-lite)

qfuse_component(onnx USES qfuse_expand)
target_link_libraries(qfuse_onnx PRIVATE qfuse_onnx_proto)
