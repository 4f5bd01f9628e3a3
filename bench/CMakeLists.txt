find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(qfuse_layer_bench layer_bench.cpp)
target_compile_options(qfuse_layer_bench PRIVATE -O0) # all that it times runs on the GPU
target_link_libraries(qfuse_layer_bench PRIVATE qfuse_cuda qfuse_cpu qfuse_layer_support
                                                CLI11::CLI11 nlohmann_json::nlohmann_json)
