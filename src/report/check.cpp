#include "report/check.h"

#include <algorithm>

#include "core/elements.h"
#include "core/format.h"
#include "report/text.h"

namespace qfuse::report {
namespace {

Row row_of(std::size_t number, const check::LayerCheck& layer, const check::OutputCheck& output) {
  std::string flipped = std::to_string(output.flipped);
  if (output.ties > 0) flipped += formatted(" + {} ties", output.ties);
  return {std::to_string(number),
          output.fault.empty() ? "ok" : "DIFFERS",
          std::string(to_string(output.type)),
          std::to_string(output.elements),
          flipped,
          formatted("{:.3g}", output.largest_difference),
          is_integer_code(output.type) ? "-" : formatted("{:.1e}", output.relative_error),
          layer.outputs.size() > 1 ? formatted("{} -> {}", layer.name, output.value) : layer.name};
}

}  // namespace

std::string check_table(const check::CheckReport& report) {
  std::vector<Row> rows{
      {"#", "result", "type", "elements", "flipped", "largest", "relative L2", "layer"}};
  std::size_t number = 0;
  for (const check::LayerCheck& layer : report.layers) {
    ++number;
    if (layer.outputs.empty())
      rows.push_back(
          {std::to_string(number), "with its reader", "-", "-", "-", "-", "-", layer.name});
    for (const check::OutputCheck& output : layer.outputs)
      rows.push_back(row_of(number, layer, output));
  }
  return table(rows);
}

std::string check_verdict(const check::CheckReport& report) {
  const check::LayerCheck* layer = report.first_failure();
  if (!layer)
    return formatted("check passed: {} within bounds of the literal graph",
                     count_of(report.layers.size(), "layer"));
  const check::OutputCheck& output = *std::ranges::find_if(
      layer->outputs, [](const check::OutputCheck& candidate) { return !candidate.fault.empty(); });
  return printable(formatted("layer {} '{}' is the first that differs: in '{}', {}",
                             layer - report.layers.data() + 1, layer->name, output.value,
                             output.fault));
}

}  // namespace qfuse::report
