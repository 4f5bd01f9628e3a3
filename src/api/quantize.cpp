#include "qfuse/quantize.h"

#include <utility>

#include "api/state.h"
#include "core/error.h"
#include "core/files.h"
#include "onnx/export.h"
#include "quantize/quantizer.h"
#include "report/quantization.h"

namespace qfuse {

namespace {

Model with_graph(const Model& original, graph::Graph graph) {
  const auto state = std::make_shared<Model::State>();
  state->source.graph = std::move(graph);
  state->source.settings = original.state().source.settings;
  return Model(state);
}

void protect_inputs(const std::filesystem::path& cache, const Model& model,
                    const CalibrationData& data) {
  std::vector<std::filesystem::path> inputs = model.data_files();
  inputs.push_back(model.state().source.path);
  inputs.insert(inputs.end(), data.files.begin(), data.files.end());
  std::error_code ignored;
  for (const std::filesystem::path& input : inputs)
    if (std::filesystem::equivalent(cache, input, ignored))
      fail("cannot write '{}': it holds the model or its data; expected another file",
           cache.string());
}

}  // namespace

QuantizeResult quantize(const Model& model, const QuantizeOptions& options,
                        const CalibrationData& data) {
  if (!options.write_cache.empty()) protect_inputs(options.write_cache, model, data);
  const quantizer::Metric metric = [&](const graph::Graph& graph, const NamedShapes& shapes) {
    return options.metric(
        Engine::build(with_graph(model, graph), {.device = options.run.device,
                                                 .shapes = shapes,
                                                 .cache_folder = options.run.cache_folder,
                                                 .tune = false}));
  };
  QuantizeResult result{model};
  graph::Graph quantized = quantizer::quantize_graph(model.state().source.graph, options, data,
                                                     options.metric ? metric : nullptr, result);
  result.model = with_graph(model, std::move(quantized));
  return result;
}

std::string QuantizeResult::onnx() const { return onnx::export_file(model.state().source.graph); }

void QuantizeResult::save(const std::filesystem::path& path) const { replace_file(path, onnx()); }

std::string to_string(const QuantizeResult& result) { return report::quantization_text(result); }
std::string to_json(const QuantizeResult& result) { return report::quantization_json(result); }

}  // namespace qfuse
