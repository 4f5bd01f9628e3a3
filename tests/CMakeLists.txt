find_package(GTest REQUIRED)
include(GoogleTest)

qfuse_tests(core USES qfuse_core)
