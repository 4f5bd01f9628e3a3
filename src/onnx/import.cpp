#include "onnx/import.h"

#include "core/error.h"
#include "core/files.h"
#include "graph/verify.h"
#include "onnx/graph_importer.h"
#include "onnx/model.h"

namespace qfuse::onnx {
namespace {

graph::Metadata metadata_of(const proto::ModelProto& model) {
  graph::Metadata kept{.graph_name = model.graph().name(),
                       .description = model.doc_string(),
                       .graph_description = model.graph().doc_string(),
                       .domain = model.domain(),
                       .version = model.model_version()};
  for (const auto& entry : model.metadata_props())
    if (!entry.key().starts_with(kAbsorbedPrefix))
      kept.properties.emplace_back(entry.key(), entry.value());
  return kept;
}

graph::Graph import_bytes(std::string_view bytes, ExternalData external) {
  proto::ModelProto model = parse_model(bytes);
  ImportState state{opset_of(model), model.producer_name() == kProducerName, std::move(external)};
  for (const auto& entry : model.metadata_props()) state.metadata[entry.key()] = entry.value();

  graph::Graph graph = import_graph(*model.mutable_graph(), state);
  if (!state.refusals.empty())
    fail(
        "qfuse cannot run these parts of the model:{}\n"
        "  help: replace them, or cut the model before them with onnx.utils.extract_model",
        state.refusals);
  graph::verify(graph, "import");
  graph.metadata() = metadata_of(model);
  graph.metadata().has_narrowed_doubles = state.has_narrowed_doubles;
  return graph;
}

}  // namespace

graph::Graph import_file(const std::filesystem::path& path) {
  std::set<std::filesystem::path> data_files;
  return import_file(path, read_file(path), data_files);
}

graph::Graph import_file(const std::filesystem::path& path, std::string_view bytes,
                         std::set<std::filesystem::path>& data_files) {
  try {
    return import_bytes(bytes, data_beside(path, data_files));
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

graph::Graph import_model(std::string_view model, const Tensor& weights) {
  return import_bytes(model, data_in(weights));
}

}  // namespace qfuse::onnx
