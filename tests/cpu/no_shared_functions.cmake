# The linker could hand a function that a kernel file exports, with its wide instructions, to code
# that must run on every processor. So these files may export nothing but data.
list(FILTER OBJECTS INCLUDE REGEX "[/_]kernels[/_][^/]*(/[^/]*)?$")
execute_process(COMMAND ${NM} --demangle --defined-only ${OBJECTS} OUTPUT_VARIABLE symbols
                COMMAND_ERROR_IS_FATAL ANY)
if(NOT symbols MATCHES "kPortableKernels")
  message(FATAL_ERROR "found no kernels in: ${OBJECTS}")
endif()
if(symbols MATCHES "[0-9a-f]+ [TW] [^\n]*")
  message(FATAL_ERROR "a kernel file exports ${CMAKE_MATCH_0}")
endif()
