find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

qfuse_tests(core USES qfuse_core)

qfuse_tests(engine USES qfuse_engine qfuse_graph_support)
qfuse_tests(api USES qfuse_api qfuse_graph_support qfuse::c)

add_library(qfuse_layer_support STATIC support/random_layers.cpp support/run_plan.cpp)
target_include_directories(qfuse_layer_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(qfuse_layer_support PUBLIC qfuse_plan GTest::gtest)

qfuse_tests(cpu USES qfuse_cpu qfuse_layer_support)
add_test(NAME cpu_kernels_share_no_inline_function
         COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<TARGET_OBJECTS:qfuse_cpu>" -P
                 ${CMAKE_CURRENT_SOURCE_DIR}/cpu/no_shared_functions.cmake)

add_library(qfuse_graph_support STATIC support/graph_builder.cpp)
target_include_directories(qfuse_graph_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(qfuse_graph_support PUBLIC qfuse_graph)

qfuse_tests(plan USES qfuse_report qfuse_passes qfuse_cpu qfuse_graph_support qfuse_layer_support)
qfuse_tests(report USES qfuse_report qfuse_cpu qfuse_layer_support nlohmann_json::nlohmann_json)
qfuse_tests(cuda USES qfuse_cuda qfuse_cpu qfuse_layer_support)
set_property(SOURCE cuda/fitted_order_test.cpp PROPERTY COMPILE_DEFINITIONS
             QFUSE_REPOSITORY="${PROJECT_SOURCE_DIR}")
qfuse_tests(graph USES qfuse_graph_support)
qfuse_tests(onnx USES qfuse_onnx qfuse_onnx_proto qfuse_passes qfuse_graph_support)
qfuse_tests(passes USES qfuse_passes qfuse_graph_support)

# The provider's pool needs none of ONNX Runtime's headers.
qfuse_tests(ort USES qfuse_core)
target_sources(ort_tests PRIVATE ${PROJECT_SOURCE_DIR}/ort/pool.cpp)
target_include_directories(ort_tests PRIVATE ${PROJECT_SOURCE_DIR}/ort)

add_subdirectory(cli/faults/mocks)
add_subdirectory(differential)
add_subdirectory(emulator)
add_subdirectory(endurance)
