#include "qfuse/quantize.h"

#include <map>

#include "commands.h"
#include "console.h"
#include "destinations.h"

namespace qfuse::cli {
namespace {

void check_files(const Model& model, const Arguments& arguments) {
  const QuantizeArguments& own = arguments.quantize;
  std::map<std::filesystem::path, std::string> flags;
  const auto claim = [&](const std::string& flag, const std::filesystem::path& file) {
    if (file.empty()) return;
    const auto [earlier, is_new] = flags.emplace(place_of(file), flag);
    // A cache may replace itself, with the ranges that it lacked added.
    if (!is_new && !(earlier->second == "--read-cache" && flag == "--write-cache"))
      throw UsageError("'" + file.string() + "' is given for both " + earlier->second + " and " +
                       flag + "; expected a file for each");
    if (flag != "--data" && flag != "--read-cache") require_writable(file, model, arguments);
  };
  claim("--data", arguments.data.path);
  claim("--read-cache", own.options.read_cache);
  claim("--write-cache", own.options.write_cache);
  claim("--output", own.onnx_file);
  claim("--json", arguments.json_file);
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
  check_files(model, arguments);

  CalibrationData data;
  if (!arguments.data.path.empty()) data = read_data(model, arguments.data);
  for (const std::string& file : {own.onnx_file, arguments.json_file})
    require_apart_from(file, data.files);
  const QuantizeResult result = qfuse::quantize(model, options, data);
  result.save(own.onnx_file);
  deliver(to_string(result), {{arguments.json_file, to_json(result)}});
  print_message(Severity::info, "the quantized model is in " + own.onnx_file);
}

}  // namespace qfuse::cli
