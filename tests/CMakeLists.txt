find_package(GTest REQUIRED)
include(GoogleTest)

qfuse_tests(core USES qfuse_core)

add_library(qfuse_layer_support STATIC support/random_layers.cpp support/run_plan.cpp)
target_include_directories(qfuse_layer_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(qfuse_layer_support PUBLIC qfuse_plan GTest::gtest)
