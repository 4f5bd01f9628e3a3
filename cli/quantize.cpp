#include "qfuse/quantize.h"

#include "commands.h"
#include "console.h"
#include "destinations.h"
#include "qfuse/files.h"

namespace qfuse::cli {
namespace {

void check_files(const Model& model, const Arguments& arguments, const CalibrationData& data) {
  const QuantizeOptions& options = arguments.quantize.options;
  std::vector<std::filesystem::path> inputs = model.input_files();
  inputs.insert(inputs.end(), data.files.begin(), data.files.end());
  // A cache may replace itself, with the ranges that it lacked added.
  if (!same_file(options.read_cache, options.write_cache)) inputs.push_back(options.read_cache);
  check_destinations({{"--write-cache", options.write_cache},
                      {"--output", arguments.quantize.onnx_file},
                      {"--json", arguments.json_file}},
                     inputs);
}

}  // namespace

void quantize(const Arguments& arguments) {
  const QuantizeArguments& own = arguments.quantize;
  QuantizeOptions options = own.options;
  if (arguments.data.path.empty() && options.read_cache.empty())
    throw UsageError("there is nothing to take ranges from; expected --data or --read-cache");
  constexpr double kUsualLoss = 0.01;
  if (!arguments.data.labels.empty()) options.max_loss = options.max_loss.value_or(kUsualLoss);
  options.run.on_message = print_message;
  options.run.on_progress = print_progress;
  const Model model = Model::load(arguments.model);
  CalibrationData data;
  if (!arguments.data.path.empty()) data = read_data(model, arguments);
  check_files(model, arguments, data);
  const QuantizeResult result = qfuse::quantize(model, options, data);
  result.save(own.onnx_file);
  deliver(to_string(result), {{arguments.json_file, to_json(result)}});
  print_message(Severity::info, "the quantized model is in " + own.onnx_file);
}

}  // namespace qfuse::cli
