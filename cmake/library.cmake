# qfuse::qfuse, the shared library that programs link. It shows the public headers and no others.
get_property(objects GLOBAL PROPERTY QFUSE_COMPONENT_OBJECTS)
add_library(qfuse_library SHARED ${objects})
add_library(qfuse::qfuse ALIAS qfuse_library)
target_link_libraries(qfuse_library PRIVATE qfuse_api)
add_dependencies(qfuse_library qfuse_compiler)
target_include_directories(qfuse_library INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(qfuse_library INTERFACE cxx_std_20)

set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_options(qfuse_library PRIVATE LINKER:--version-script=${exports}
                    LINKER:-Bsymbolic-functions LINKER:--no-undefined)
# Before 1.0, a minor release may change the layout of the public structs.
set_target_properties(
  qfuse_library
  PROPERTIES OUTPUT_NAME qfuse
             EXPORT_NAME qfuse
             SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
             LINK_DEPENDS ${exports})
set_target_properties(qfuse_library PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)

# Each distribution has another version of this library, so a wheel or an archive brings its own.
# A wheel holds no links, so the copy takes the name that programs ask for.
function(qfuse_install_protobuf folder)
  find_package(Protobuf REQUIRED)
  file(REAL_PATH ${Protobuf_LITE_LIBRARY_RELEASE} protobuf)
  string(REGEX MATCH "libprotobuf-lite\\.so\\.[0-9]+" soname ${protobuf})
  install(FILES ${protobuf} DESTINATION ${folder} RENAME ${soname} ${ARGN})
endfunction()

# The licences of protobuf and of the libraries that are compiled into qfuse.
function(qfuse_install_licences folder)
  foreach(package libcli11-dev libeigen3-dev libflatbuffers-dev libfmt-dev libminizip-dev
                  libonnx-dev libprotobuf-dev libxxhash-dev nlohmann-json3-dev)
    string(REGEX REPLACE "^lib|-dev$" "" name ${package})
    install(FILES /usr/share/doc/${package}/copyright DESTINATION ${folder} RENAME ${name} OPTIONAL
            ${ARGN})
  endforeach()
endfunction()
