#include "report/quantization.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/format.h"
#include "report/text.h"

namespace qfuse::report {
namespace {

using FigureJson = nlohmann::ordered_json;

std::string error_percent(std::optional<double> error) {
  return error ? formatted("{:6.2f}%", 100 * *error) : "      -";
}

FigureJson figure_or_null(std::optional<double> figure) {
  return figure ? FigureJson(*figure) : FigureJson();
}

std::string dumped(const FigureJson& report) {
  return report.dump(2, ' ', false, FigureJson::error_handler_t::replace) + "\n";
}

std::string output_text(const OutputError& output, bool has_reference) {
  std::string text;
  const auto add = [&](std::string_view figure, const std::string& value) {
    text += formatted("  {:<11}{}\n", figure, value);
  };
  if (has_reference)
    add("error",
        formatted("{:.2f}%; {:.2f}% for a typical sample, {:.2f}% for the worst (sample {})",
                  100 * output.error, 100 * output.typical_error, 100 * output.worst_error,
                  output.worst_sample));
  if (output.cosine)
    add("cosine",
        formatted("{:.4f}; {:.4f} for the worst sample", *output.cosine, *output.worst_cosine));
  if (output.agreement) add("agreement", formatted("{:.2f}%", 100 * *output.agreement));
  for (const auto& [figure, share] :
       {std::pair("top-1", &Accuracy::top1), std::pair("top-5", &Accuracy::top5)}) {
    if (!output.accuracy) break;
    const std::optional<Accuracy>& other = output.reference_accuracy;
    add(figure, formatted("{:.2f}%", 100 * (*output.accuracy).*share) +
                    (other ? formatted("; {:.2f}% for the reference", 100 * (*other).*share) : ""));
  }
  return text.empty() ? "" : formatted("output '{}'\n{}", printable(output.name), text);
}

FigureJson outputs_json(const std::vector<OutputError>& outputs, bool has_reference) {
  FigureJson list = FigureJson::array();
  for (const OutputError& output : outputs) {
    FigureJson& own = list.emplace_back(FigureJson{{"name", output.name}});
    if (has_reference)
      own.update({{"error", output.error},
                  {"typical_error", output.typical_error},
                  {"worst_error", output.worst_error},
                  {"worst_sample", output.worst_sample}});
    if (output.agreement) own["agreement"] = *output.agreement;
    if (output.cosine)
      own.update({{"cosine", *output.cosine}, {"worst_cosine", *output.worst_cosine}});
    if (const auto& hits = output.accuracy)
      own.update({{"top1", hits->top1}, {"top5", hits->top5}});
    if (const auto& hits = output.reference_accuracy)
      own.update({{"reference_top1", hits->top1}, {"reference_top5", hits->top5}});
  }
  return list;
}

std::string kept_text(const std::vector<KeptLayer>& kept) {
  if (kept.empty()) return "";
  std::vector<Row> rows{{"error before", "  after", "GPU time", "layer"}};
  for (const KeptLayer& layer : kept)
    rows.push_back({error_percent(layer.error_before), error_percent(layer.error_after),
                    formatted("+{:.1f}%", 100 * layer.added_time), layer.name});
  return "These layers stay in float for the model's accuracy. Their times are estimates for "
         "--fp16.\n" +
         table(rows) + "\n";
}

}  // namespace

std::string quantization_text(const QuantizeResult& result) {
  const std::string summary = formatted(
      "{} of {} quantized", std::ranges::count(result.layers, true, &LayerError::quantized),
      count_of(result.layers.size(), "layer"));
  if (result.samples == 0) return summary + "; without data, the errors are not known\n";

  std::vector<Row> rows{{"#", "  alone", "accumulated", "runs in", "layer"}};
  for (const LayerError& layer : result.layers)
    rows.push_back({std::to_string(rows.size()), error_percent(layer.error),
                    error_percent(layer.accumulated_error), layer.quantized ? "8 bits" : "float",
                    layer.name});
  std::string text =
      formatted("{}\n{}{}, calibrated on {} and compared with the float model on {}\n", table(rows),
                kept_text(result.kept), summary, count_of(result.calibration_samples, "sample"),
                result.held_out_samples == 0 ? "the same, which flatters it"
                                             : count_of(result.held_out_samples, "other"));
  for (const OutputError& output : result.outputs) text += output_text(output, true);
  text += formatted("the error that counts for the budget is {:.2f}%\n",
                    100 * result.error.value_or(0));
  if (result.loss) text += formatted("the score falls by {:.4g}\n", *result.loss);
  return text;
}

std::string quantization_json(const QuantizeResult& result) {
  FigureJson report{{"samples", result.samples},
                    {"calibration_samples", result.calibration_samples},
                    {"held_out_samples", result.held_out_samples},
                    {"error", figure_or_null(result.error)},
                    {"loss", figure_or_null(result.loss)},
                    {"meets_budget", result.meets_budget},
                    {"layers", FigureJson::array()},
                    {"kept", FigureJson::array()},
                    {"outputs", outputs_json(result.outputs, true)}};
  for (const LayerError& layer : result.layers)
    report["layers"].push_back({{"name", layer.name},
                                {"quantized", layer.quantized},
                                {"error", figure_or_null(layer.error)},
                                {"accumulated_error", figure_or_null(layer.accumulated_error)}});
  for (const KeptLayer& layer : result.kept)
    report["kept"].push_back({{"name", layer.name},
                              {"error_before", layer.error_before},
                              {"error_after", layer.error_after},
                              {"added_time", layer.added_time}});
  return dumped(report);
}

std::string evaluation_text(const Evaluation& evaluation) {
  std::string text = count_of(evaluation.samples, "sample") + "\n";
  for (const OutputError& output : evaluation.outputs)
    text += output_text(output, evaluation.has_reference);
  return text;
}

std::string evaluation_json(const Evaluation& evaluation) {
  return dumped({{"samples", evaluation.samples},
                 {"outputs", outputs_json(evaluation.outputs, evaluation.has_reference)}});
}

}  // namespace qfuse::report
