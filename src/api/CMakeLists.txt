find_package(nlohmann_json REQUIRED)
qfuse_component(api USES qfuse_engine qfuse_report)
target_link_libraries(qfuse_api PRIVATE nlohmann_json::nlohmann_json)

# What programs link: it shows the public headers and no others.
add_library(qfuse_public INTERFACE)
add_library(qfuse::qfuse ALIAS qfuse_public)
target_include_directories(qfuse_public INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_features(qfuse_public INTERFACE cxx_std_20)
target_link_libraries(qfuse_public INTERFACE $<LINK_ONLY:qfuse_api>)
