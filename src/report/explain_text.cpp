#include "core/format.h"
#include "plan/ir/overlap.h"
#include "plan/memory/arena.h"
#include "report/explain.h"
#include "report/summary.h"
#include "report/text.h"

namespace qfuse::report {
namespace {

constexpr std::size_t kLineWidth = 100;

std::string describe_ports(std::string_view role, const std::vector<plan::Port>& ports) {
  std::string text;
  for (const plan::Port& port : ports)
    text += formatted("{:8}{}, {} {}\n", role, printable(port.name), to_string(port.type),
                      to_string(port.shape));
  return text;
}

std::string overview(const plan::Plan& plan, std::string_view device) {
  const plan::MemoryPlan memory = plan::plan_memory(plan, plan.batch);
  return formatted("Device: {}\n", device) + describe_ports("Input:", plan.inputs) +
         describe_ports("Output:", plan.outputs) +
         formatted("Batch:  {}, {}\n", plan.batch,
                   plan.batch_is_dynamic ? "and any other size with the same layers" : "fixed") +
         formatted("Arena:  {}, for at most {} of tensors alive at once\n",
                   describe_bytes(memory.arena_bytes), describe_bytes(memory.peak_live_bytes));
}

/// "8x64x80x80 int8, int8 || 8x32x80x80 int8"
std::string describe_outputs(const plan::Layer& layer) {
  std::vector<std::string> branches;
  for (const plan::Stage& branch : layer.stages) {
    std::vector<std::string> types;
    for (const plan::View& output : branch.outputs)
      if (output.is_stored) types.emplace_back(to_string(output.type));
    if (types.empty()) continue;
    if (branch.as<plan::PartialSums>()) types.back() = "sums";
    branches.push_back(
        formatted("{} {}", to_string(shape_of(branch.outputs.front())), join(types, ", ")));
  }
  if (plan::is_phase(layer.head()))
    return formatted("{}, {}", branches.front(), describe_phases(layer));
  return join(branches, layer.is_side_by_side() ? " || " : " + ");
}

std::string layer_table(const plan::Program& program) {
  std::vector<Row> rows{{"#", "kind", "precision", "window", "input", "output", "kernel", "name"}};
  const std::vector<plan::Layer>& layers = program.plan().layers;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const plan::Layer& layer = layers[i];
    rows.push_back({std::to_string(i + 1), std::string(kind_of(layer)), precision_of(layer),
                    describe_window(layer), to_string(shape_of(layer.input())),
                    describe_outputs(layer), program.kernel(i).name, layer.name});
  }
  return table(rows);
}

/// `label`, then the names, over as many lines as they need.
std::string wrapped(std::string label, const std::vector<std::string>& names) {
  const std::size_t indent = label.size();
  std::string text;
  std::string line = std::move(label);
  for (const std::string& name : names) {
    if (line.size() > indent && line.size() + name.size() + 2 > kLineWidth) {
      text += line + '\n';
      line.assign(indent, ' ');
    }
    line += ' ' + printable(name) + (&name == &names.back() ? "" : ",");
  }
  return text + line + '\n';
}

std::string node_lists(const plan::Plan& plan) {
  std::string text;
  for (std::size_t i = 0; i < plan.layers.size(); ++i)
    if (!plan.layers[i].nodes().empty())
      text += wrapped(formatted("{:<4}", i + 1), plan.layers[i].nodes());
  return text;
}

std::string kernel_notes(const plan::Program& program) {
  std::string text;
  for (std::size_t i = 0; i < program.plan().layers.size(); ++i)
    if (const plan::KernelInfo kernel = program.kernel(i); !kernel.note.empty())
      text += formatted("{:<4} {}\n     remedy: {}\n", i + 1, kernel.note, kernel.remedy);
  return text;
}

std::string chosen_fusions(const graph::Remarks& remarks) {
  std::string text;
  for (const graph::Decision& decision : remarks.decisions())
    text += formatted("- {}\n", printable(decision.reason));
  return text;
}

std::string missed_fusions(const graph::Remarks& remarks) {
  std::string text;
  for (const graph::Remark& remark : remarks.all()) {
    text += formatted("- {}\n", printable(remark.reason));
    if (!remark.remedy.empty()) text += formatted("  remedy: {}\n", printable(remark.remedy));
  }
  return text.empty() ? "none\n" : text;
}

std::string section(std::string_view title, const std::string& body) {
  return body.empty() ? "" : formatted("\n{}:\n{}", title, body);
}

}  // namespace

std::string explain_text(const plan::Program& program, const graph::Remarks& remarks,
                         std::string_view device) {
  const plan::Plan& plan = program.plan();
  return overview(plan, device) +
         section(count_of(plan.layers.size(), "layer"), layer_table(program)) +
         section("The ONNX nodes in each layer", node_lists(plan)) +
         section("Layers on a general kernel", kernel_notes(program)) +
         section("Fusions chosen by price", chosen_fusions(remarks)) +
         section("Missed fusions", missed_fusions(remarks));
}

}  // namespace qfuse::report
