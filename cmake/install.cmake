# `cmake --install`: the program, the libraries, their headers, and the files for find_package(qfuse)
# and pkg-config.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
# One search path serves before and after the install. To change it then, CMake would pad it with
# empty entries, which make the loader search the current folder.
set_target_properties(qfuse_cli PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                                           INSTALL_RPATH "$ORIGIN;$ORIGIN/${to_libraries}")
install(TARGETS qfuse_cli)

install(TARGETS qfuse_library qfuse_c EXPORT qfuse INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS qfuse_compiler DESTINATION ${CMAKE_INSTALL_LIBDIR}) # The library looks beside itself.
if(TARGET qfuse_ort)
  install(TARGETS qfuse_ort DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/qfuse TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/qfuse)
install(EXPORT qfuse NAMESPACE qfuse:: FILE qfuse-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(qfuse-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/qfuse-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${PROJECT_SOURCE_DIR}/c/qfuse.pc.in qfuse.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/qfuse.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# What `make archive` adds.
set(archive_only COMPONENT archive EXCLUDE_FROM_ALL)
qfuse_install_protobuf(${CMAKE_INSTALL_LIBDIR} ${archive_only})
qfuse_install_licences(licenses ${archive_only})
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION licenses RENAME qfuse ${archive_only})
