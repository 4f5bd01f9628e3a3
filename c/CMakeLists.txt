# libqfuse_c, whose interface stays the same while that of libqfuse changes.
add_library(qfuse_c SHARED c.cpp)
add_library(qfuse::c ALIAS qfuse_c)
target_link_libraries(qfuse_c PRIVATE qfuse::qfuse)
target_include_directories(qfuse_c INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(qfuse_c PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
set_target_properties(qfuse_c PROPERTIES EXPORT_NAME c SOVERSION 1 LINK_DEPENDS ${exports}
                                         BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
