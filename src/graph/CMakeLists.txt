find_package(Eigen3 REQUIRED NO_MODULE)
find_package(OpenMP REQUIRED)
qfuse_component(graph USES qfuse_core)
target_link_libraries(qfuse_graph PRIVATE Eigen3::Eigen OpenMP::OpenMP_CXX)
