#include "engine/builder.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "engine/device.h"
#include "engine/inputs.h"
#include "passes/pipeline.h"
#include "plan/alternatives.h"
#include "plan/lower.h"

namespace qfuse::engine {
namespace {

struct Lowered {
  Settings settings;
  graph::Remarks remarks;
  plan::Plan plan;
};

Settings overridden(Settings settings, const Options& options) {
  const bool fp16 = options.fp16.value_or(false);
  const bool bf16 = options.bf16.value_or(false);
  if (fp16 && bf16) fail("both fp16 and bf16 are set; expected at most one");
  settings.plan.fp16 = options.fp16.value_or(settings.plan.fp16 && !bf16);
  settings.plan.bf16 = options.bf16.value_or(settings.plan.bf16 && !fp16);
  settings.plan.tf32 = options.tf32.value_or(settings.plan.tf32);
  settings.tensor_cores = options.tensor_cores.value_or(settings.tensor_cores);
  const std::vector<std::string> known = pass_names();
  for (const std::string& name : options.disabled_passes) {
    if (std::ranges::find(known, name) == known.end()) {
      std::string names;
      for (const std::string& other : known) names += " " + other;
      fail("there is no pass '{}'; expected one of:{}", name, names);
    }
    if (settings.plan.allows(name)) settings.plan.disabled.push_back(name);
  }
  return settings;
}

Lowered lower_for(const graph::Graph& imported, Settings settings,
                  const graph::InputShapes& shapes) {
  settings.shapes = complete_shapes(imported, shapes, settings.shapes);
  graph::Graph optimized = graph::bind_shapes(imported, settings.shapes);

  // The other names are fusions, or passes of the release that wrote an engine file.
  std::vector<std::string> disabled_passes;
  for (const std::string_view name : passes::pass_names())
    if (!settings.plan.allows(name)) disabled_passes.emplace_back(name);

  Lowered lowered{.settings = std::move(settings)};
  passes::optimize(optimized, disabled_passes, lowered.remarks);
  lowered.plan = plan::lower(optimized, imported, lowered.settings.plan, lowered.remarks);
  return lowered;
}

bool differ_in_batch_at_most(const graph::InputShapes& first, const graph::InputShapes& second) {
  return std::ranges::equal(first, second, [](const auto& one, const auto& other) {
    const Shape& a = one.second;
    const Shape& b = other.second;
    return one.first == other.first && !a.empty() && a.size() == b.size() &&
           std::equal(a.begin() + 1, a.end(), b.begin() + 1);
  });
}

Lowered lower(const Source& source, const Options& options, const graph::Tensors& inputs) {
  const Settings settings = overridden(source.settings, options);
  graph::InputShapes shapes = options.shapes;
  for (const auto& [name, tensor] : inputs) shapes.emplace(name, tensor.shape());

  // An engine's tuned kernels also serve other batch sizes, if its plan does.
  if (options.shapes.empty() && shapes != settings.shapes &&
      differ_in_batch_at_most(shapes, settings.shapes)) {
    Lowered as_saved = lower_for(source.graph, settings, settings.shapes);
    if (as_saved.plan.batch_is_dynamic) return as_saved;
  }
  return lower_for(source.graph, settings, shapes);
}

}  // namespace

std::vector<std::string> pass_names() {
  const std::vector<std::string_view> rewrites = passes::pass_names();
  std::vector<std::string> names(rewrites.begin(), rewrites.end());
  names.insert(names.end(), plan::fusion::kAll.begin(), plan::fusion::kAll.end());
  return names;
}

Built build(const Source& source, const Options& options, const graph::Tensors& inputs) {
  auto [settings, remarks, plan] = lower(source, options, inputs);
  if (!inputs.empty()) batch_of(plan, inputs);

  auto [device, backend] = open_device(options, settings.tensor_cores, source.archive);
  plan::choose_alternatives(plan, *backend, settings.plan, remarks);
  std::shared_ptr<const plan::Program> program = backend->compile(std::move(plan));
  return {std::move(settings), std::move(remarks), device, std::move(backend), std::move(program)};
}

}  // namespace qfuse::engine
