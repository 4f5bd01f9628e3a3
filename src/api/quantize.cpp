#include "qfuse/quantize.h"

#include <utility>

#include "api/state.h"
#include "core/error.h"
#include "core/files.h"
#include "images/metadata.h"
#include "onnx/export.h"
#include "quantize/quantizer.h"
#include "report/quantization.h"

namespace qfuse {

namespace {

Model with_graph(const Model& original, graph::Graph graph,
                 std::vector<std::filesystem::path> inputs = {}) {
  const auto state = std::make_shared<Model::State>();
  state->source.graph = std::move(graph);
  state->source.settings = original.state().source.settings;
  state->source.input_files = std::move(inputs);
  return Model(state);
}

}  // namespace

QuantizeResult quantize(const Model& model, const QuantizeOptions& options,
                        const CalibrationData& data) {
  std::vector<std::filesystem::path> inputs = model.state().source.input_files;
  for (const std::filesystem::path& file : data.files)
    inputs.push_back(std::filesystem::absolute(file));
  // A cache may replace itself, with the ranges that it lacked added.
  if (!options.write_cache.empty()) check_destination(options.write_cache, inputs);
  if (!options.read_cache.empty()) inputs.push_back(std::filesystem::absolute(options.read_cache));
  const quantizer::Metric metric = [&](const graph::Graph& graph, const NamedShapes& shapes) {
    return options.metric(
        Engine::build(with_graph(model, graph), {.device = options.run.device,
                                                 .shapes = shapes,
                                                 .cache_folder = options.run.cache_folder,
                                                 .tune = false,
                                                 .flexible = false}));
  };
  QuantizeResult result{model};
  graph::Graph quantized = quantizer::quantize_graph(model.state().source.graph, options, data,
                                                     options.metric ? metric : nullptr, result);
  if (data.images) images::record(*data.images, quantized.metadata());
  result.model = with_graph(model, std::move(quantized), std::move(inputs));
  return result;
}

std::string QuantizeResult::onnx() const { return onnx::export_file(model.state().source.graph); }

void QuantizeResult::save(const std::filesystem::path& path) const {
  write_file(path, onnx(), model.state().source.input_files);
}

std::string to_string(const QuantizeResult& result) { return report::quantization_text(result); }
std::string to_json(const QuantizeResult& result) { return report::quantization_json(result); }

}  // namespace qfuse
