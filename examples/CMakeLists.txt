add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE qfuse::qfuse)

add_executable(accuracy accuracy.cpp)
target_link_libraries(accuracy PRIVATE qfuse::qfuse)

add_library(custom_operator MODULE custom_operator.cpp)
target_link_libraries(custom_operator PRIVATE qfuse::qfuse)
set_target_properties(custom_operator PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
