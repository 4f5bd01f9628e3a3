find_package(nlohmann_json REQUIRED)
# Only its headers: the library is loaded when the first image is read.
find_path(QFUSE_MAGICK_FOLDER magick/api.h PATH_SUFFIXES GraphicsMagick REQUIRED)

qfuse_component(images USES qfuse_expand)
target_include_directories(qfuse_images SYSTEM PRIVATE ${QFUSE_MAGICK_FOLDER})
target_link_libraries(qfuse_images PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
