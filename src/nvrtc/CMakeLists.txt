find_package(nlohmann_json REQUIRED)
qfuse_component(nvrtc USES qfuse_core qfuse_cuda_headers nlohmann_json::nlohmann_json
                           ${CMAKE_DL_LIBS})
