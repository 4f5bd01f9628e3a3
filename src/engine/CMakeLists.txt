find_program(FLATC flatc REQUIRED)
set(schema ${CMAKE_CURRENT_SOURCE_DIR}/engine_file.fbs)
set(schema_header ${CMAKE_CURRENT_BINARY_DIR}/engine_file_generated.h)
add_custom_command(OUTPUT ${schema_header} COMMAND ${FLATC} --cpp ${schema} DEPENDS ${schema})

qfuse_component(engine USES qfuse_cpu qfuse_cuda qfuse_onnx qfuse_passes qfuse_plan)
target_sources(qfuse_engine PRIVATE ${schema_header})
target_include_directories(qfuse_engine SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
