# The package qfuse, importable from this folder of the build.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS extension/*.cpp)
nanobind_add_module(qfuse_python STABLE_ABI NB_SUPPRESS_WARNINGS ${sources})
qfuse_unit_per_folder(qfuse_python ${sources})
target_link_libraries(qfuse_python PRIVATE qfuse::qfuse)
add_dependencies(qfuse_python qfuse_cli)

set(package ${CMAKE_CURRENT_BINARY_DIR}/qfuse)
set_target_properties(qfuse_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/qfuse qfuse/*.py qfuse/*.pyi
     qfuse/py.typed)
foreach(name IN LISTS files)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/qfuse/${name} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ../../qfuse ${package}/qfuse SYMBOLIC)
if(TARGET qfuse_ort)
  add_dependencies(qfuse_python qfuse_ort)
  file(CREATE_LINK ../../libqfuse_ort.so ${package}/libqfuse_ort.so SYMBOLIC)
  if(SKBUILD)
    install(TARGETS qfuse_ort DESTINATION qfuse)
  endif()
endif()

if(SKBUILD)
  set_target_properties(qfuse_python qfuse_cli PROPERTIES INSTALL_RPATH $ORIGIN
                                                          BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS qfuse_python qfuse_cli qfuse_compiler qfuse_library RUNTIME DESTINATION qfuse
          LIBRARY DESTINATION qfuse NAMELINK_SKIP)
  qfuse_install_protobuf(qfuse)
  qfuse_install_licences(${SKBUILD_METADATA_DIR}/licenses)
  file(GLOB nanobind_licence ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${nanobind_licence} DESTINATION ${SKBUILD_METADATA_DIR}/licenses RENAME nanobind)
  # What tools/build-image-library made. libqfuse looks beside itself first.
  if(QFUSE_IMAGE_LIBRARY)
    install(DIRECTORY ${QFUSE_IMAGE_LIBRARY}/lib/ DESTINATION qfuse)
    install(DIRECTORY ${QFUSE_IMAGE_LIBRARY}/licenses DESTINATION ${SKBUILD_METADATA_DIR})
  endif()
endif()
