find_package(OpenMP REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)

qfuse_component(quantize USES qfuse_engine)
target_compile_definitions(qfuse_quantize PRIVATE EIGEN_DONT_PARALLELIZE)
target_link_libraries(qfuse_quantize PRIVATE OpenMP::OpenMP_CXX Eigen3::Eigen)
