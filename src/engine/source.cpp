#include "engine/source.h"

#include <utility>

#include "core/error.h"
#include "core/files.h"
#include "engine/engine_file.h"
#include "onnx/import.h"
#include "passes/quantize_weights.h"

namespace qfuse::engine {

Source read_source(const std::filesystem::path& path) {
  std::string bytes = read_file(path);
  if (is_engine_file(bytes)) {
    try {
      Source source = decode_engine(std::move(bytes));
      source.input_files = {std::filesystem::absolute(path)};
      return source;
    } catch (const Error& error) {
      fail("{}: {}", path.string(), error.what());
    }
  }
  Source source{.input_files = {std::filesystem::absolute(path)}};
  source.graph = onnx::import_file(path, bytes, source.data_files);
  for (const std::filesystem::path& file : source.data_files)
    source.input_files.push_back(std::filesystem::absolute(file));
  passes::quantize_weights(source.graph);
  return source;
}

Source parse_source(std::string bytes) {
  if (is_engine_file(bytes)) return decode_engine(std::move(bytes));
  Source source{.graph = onnx::import_model(bytes)};
  passes::quantize_weights(source.graph);
  return source;
}

}  // namespace qfuse::engine
