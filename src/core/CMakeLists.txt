find_package(fmt REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
qfuse_component(core USES fmt::fmt-header-only)
target_link_libraries(qfuse_core PRIVATE Eigen3::Eigen)
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS
                                                   QFUSE_VERSION="${PROJECT_VERSION}")
