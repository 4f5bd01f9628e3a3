# `make slow-test` waits for this build. So it is not optimised, and leaves pointers to ASan: UBSan's checks of
# them would take half as long again to compile.
set(CMAKE_CXX_FLAGS_RELEASE "-O0 -gline-tables-only")
add_compile_options(
  -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
  -fno-sanitize=alignment,function,nonnull-attribute,null,pointer-overflow,vptr
  -fsanitize-address-outline-instrumentation -fsanitize-address-use-after-return=never
  -fno-sanitize-coverage=indirect-calls,stack-depth,trace-cmp)
add_compile_definitions(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION _GLIBCXX_ASSERTIONS)
add_link_options(-fsanitize=address,undefined)
