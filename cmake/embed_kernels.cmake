# Writes OUTPUT, which defines embedded_files() as every .cuh file under FOLDER.
file(GLOB_RECURSE names RELATIVE ${FOLDER} ${FOLDER}/*.cuh)
foreach(name IN LISTS names)
  file(READ ${FOLDER}/${name} text)
  string(APPEND entries "{\"${name}\", R\"cuh(${text})cuh\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"cuda/jit/embedded.h\"

std::span<const qfuse::cuda::EmbeddedFile> qfuse::cuda::embedded_files() {
  static constexpr EmbeddedFile kFiles[] = {\n${entries}};
  return kFiles;
}
")
