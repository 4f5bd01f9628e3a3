find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
# Linked in, so that the library needs nothing that most machines lack.
find_library(QFUSE_MINIZIP libminizip.a REQUIRED)
qfuse_component(api USES qfuse_engine qfuse_quantize qfuse_report)
target_link_libraries(qfuse_api PRIVATE nlohmann_json::nlohmann_json ${QFUSE_MINIZIP} ZLIB::ZLIB)
