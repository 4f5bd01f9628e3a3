# Stand-ins for the driver, NVRTC and a faulty system, in build/mocks.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/mocks)

function(qfuse_mock name source file)
  add_library(mock_${name} MODULE ${source})
  set_target_properties(mock_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${file} SUFFIX "")
  target_link_libraries(mock_${name} PRIVATE qfuse_cuda_headers ${CMAKE_DL_LIBS})
endfunction()

qfuse_mock(driver driver.cpp libcuda.so.1)
qfuse_mock(nvrtc nvrtc.cpp libnvrtc.so.13)
qfuse_mock(nvrtc12 nvrtc.cpp libnvrtc.so.12)
qfuse_mock(system system.cpp system.so)
target_compile_definitions(mock_nvrtc PRIVATE MOCK_MAJOR="13")
target_compile_definitions(mock_nvrtc12 PRIVATE MOCK_MAJOR="12")
add_custom_target(mocks DEPENDS mock_driver mock_nvrtc mock_nvrtc12 mock_system)
