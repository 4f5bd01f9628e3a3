find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
file(GLOB trtexec_sources CONFIGURE_DEPENDS trtexec/*.cpp)
add_executable(qfuse_cli arguments.cpp commands.cpp console.cpp destinations.cpp exit_status.cpp
                         main.cpp port_values.cpp quantize.cpp triton.cpp ${trtexec_sources})
qfuse_unit_per_folder(qfuse_cli ${trtexec_sources})
target_include_directories(qfuse_cli PRIVATE .)
target_link_libraries(qfuse_cli PRIVATE qfuse::qfuse CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(qfuse_cli PROPERTIES OUTPUT_NAME qfuse)
# CLI11 takes far longer to optimise than it ever runs.
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -O0)
