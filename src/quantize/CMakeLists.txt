find_package(OpenMP REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json REQUIRED)
# Only its headers: the library is loaded when the first image is read.
find_path(QFUSE_MAGICK_FOLDER magick/api.h PATH_SUFFIXES GraphicsMagick REQUIRED)

qfuse_component(quantize USES qfuse_engine)
target_include_directories(qfuse_quantize SYSTEM PRIVATE ${QFUSE_MAGICK_FOLDER})
target_compile_definitions(qfuse_quantize PRIVATE EIGEN_DONT_PARALLELIZE)
target_link_libraries(qfuse_quantize PRIVATE OpenMP::OpenMP_CXX Eigen3::Eigen
                                             nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
