find_package(nlohmann_json REQUIRED)
qfuse_component(report USES qfuse_engine)
target_link_libraries(qfuse_report PRIVATE nlohmann_json::nlohmann_json)
