#include "engine/builder.h"

#include <algorithm>
#include <array>
#include <future>
#include <utility>

#include "core/error.h"
#include "engine/array_shapes.h"
#include "engine/device.h"
#include "engine/inputs.h"
#include "engine/sample_sizes.h"
#include "engine/timing_cache.h"
#include "graph/samples.h"
#include "passes/adapt_ports.h"
#include "passes/interleave_batches.h"
#include "passes/pipeline.h"
#include "passes/set_precisions.h"
#include "plan/fuse/select.h"
#include "plan/lower/lower.h"

namespace qfuse::engine {
namespace {

struct Lowered {
  Settings settings;
  graph::Remarks remarks;
  graph::Graph literal;
  passes::Interface interface;
  expand::Sizes sizes;
  plan::Plan plan;
  std::shared_ptr<plan::WeightCache> weight_cache;
};

Settings overridden(Settings settings, const Options& options) {
  const bool fp16 = options.fp16.value_or(false);
  const bool bf16 = options.bf16.value_or(false);
  if (fp16 && bf16) fail("both fp16 and bf16 are set; expected at most one");
  settings.plan.fp16 = options.fp16.value_or(settings.plan.fp16 && !bf16);
  settings.plan.bf16 = options.bf16.value_or(settings.plan.bf16 && !fp16);
  settings.plan.tf32 = options.tf32.value_or(settings.plan.tf32);
  settings.tensor_cores = options.tensor_cores.value_or(settings.tensor_cores);
  for (const auto& [name, format] : options.formats) settings.formats[name] = format;
  for (const LayerPrecision& entry : options.layer_precisions) {
    std::erase(settings.layer_precisions, entry);
    settings.layer_precisions.push_back(entry);
  }
  if (options.max_dynamic_size) settings.bounds.max_dynamic_size = options.max_dynamic_size;
  if (options.max_iterations) settings.bounds.max_iterations = options.max_iterations;
  if (options.effort > Effort::none) settings.effort = *options.effort;
  if (!options.caveat.empty()) settings.caveat = options.caveat;
  settings.is_flexible = options.flexible.value_or(settings.is_flexible);
  if (!options.min_shapes.empty()) settings.min_shapes = options.min_shapes;
  if (!options.max_shapes.empty()) settings.max_shapes = options.max_shapes;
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

/// Also hides the list of sizes from the caller.
void mark_open_outputs(passes::Interface& interface, const expand::Sizes& sizes) {
  if (!sizes.output.empty()) interface.outputs.pop_back();
  for (TensorInfo& output : interface.outputs) {
    output.shape_depends_on_data = sizes.offsets.contains(output.name);
    if (output.shape_depends_on_data && output.layout != MemoryLayout::chw)
      fail("the format of '{}': its shape depends on the data, so it takes only the layout chw",
           output.name);
  }
}

/// The plan has only seen the expansion for one batch size, which may have been shaped by it.
bool serves_other_batches(const expand::Expansion& expansion, const graph::Graph& imported,
                          const Settings& settings, std::int64_t batch) {
  return std::ranges::all_of(std::array{std::int64_t{1}, batch + 1}, [&](std::int64_t other) {
    graph::InputShapes shapes = settings.shapes;
    for (auto& [name, shape] : shapes) shape.front() = other;
    try {
      return expansion.sizes.output.empty() &&
             expand::are_alike(expansion, expand::expand(imported, shapes, settings.bounds));
    } catch (const Error&) {
      return false;
    }
  });
}

Lowered lower_for(const graph::Graph& imported, Settings settings, const graph::InputShapes& shapes,
                  std::shared_ptr<plan::WeightCache> weight_cache,
                  passes::Verify verify = passes::Verify::after_each_pass) {
  settings.shapes = complete_shapes(imported, shapes, settings.shapes);
  expand::Expansion expansion = expand::expand(imported, settings.shapes, settings.bounds);
  const bool is_expanded = expand::needs_expansion(imported);
  graph::Graph optimized = is_expanded ? expansion.graph : std::move(expansion.graph);
  passes::interleave_batches(optimized, settings.shapes);
  passes::Interface interface = passes::interface_of(optimized, settings.formats);
  graph::Graph literal =
      settings.formats.empty() ? optimized : passes::adapt_ports(optimized, interface);
  mark_open_outputs(interface, expansion.sizes);

  plan::Options options = settings.plan;
  options.weight_cache = weight_cache.get();
  const bool is_mixed =
      passes::set_precisions(literal, options.working_type(DType::f32), settings.layer_precisions);
  if (is_mixed) options.fp16 = options.bf16 = false;  // The graph now has its halves.
  options.has_added_halves =
      is_mixed || std::ranges::any_of(settings.formats, [&](const auto& entry) {
        const graph::ValueId port = *imported.find_value(entry.first);
        return entry.second.type == DType::f16 && imported.is_output(port) &&
               imported.type(port) != DType::f16;
      });
  if (is_mixed || !settings.formats.empty())
    optimized = graph::bind_shapes(literal, array_shapes(settings, settings.shapes));
  for (const TensorInfo& output : interface.outputs)
    if (output.layout != MemoryLayout::chw)
      options.output_pitches[output.name] = output.shape.back();

  // The other names are fusions, or passes of the release that wrote an engine file.
  std::vector<std::string> disabled_passes;
  for (const std::string_view name : passes::pass_names())
    if (!settings.plan.allows(name)) disabled_passes.emplace_back(name);

  // A call may be waiting for this size. The code of a user's operator stays on its thread.
  graph::InputShapes inputs;
  for (const graph::Port& input : optimized.inputs())
    inputs[optimized.name(input.value)] = optimized.shape(input.value);
  const bool overlaps = weight_cache && literal.find_all<graph::Custom>().empty();
  std::future<bool> treats_samples_alike =
      std::async(overlaps ? std::launch::async | std::launch::deferred : std::launch::deferred,
                 [&] { return graph::treats_samples_alike(literal, inputs); });

  graph::Remarks remarks;
  passes::optimize(optimized, disabled_passes, remarks, verify);
  options.treats_samples_alike = treats_samples_alike.get();
  plan::Plan plan = plan::lower(optimized, literal, options, remarks);
  if (plan.batch_is_dynamic && is_expanded)
    plan.batch_is_dynamic = serves_other_batches(expansion, imported, settings, plan.batch);
  return {std::move(settings), std::move(remarks), std::move(literal),     std::move(interface),
          expansion.sizes,     std::move(plan),    std::move(weight_cache)};
}

/// Throws Error unless the smallest and the largest shapes suit what the model declares.
void check_range(const graph::Graph& model, const Settings& settings,
                 const graph::InputShapes& shapes) {
  for (const graph::InputShapes* bound : {&settings.min_shapes, &settings.max_shapes}) {
    if (bound->empty()) continue;
    const graph::InputShapes built = complete_shapes(model, shapes, settings.shapes);
    graph::shapes_in_order(model, complete_shapes(model, *bound, built));
  }
}

Lowered lower(const Source& source, const Options& options, const graph::Tensors& inputs) {
  const Settings settings = overridden(source.settings, options);
  graph::InputShapes shapes = options.shapes;
  graph::InputShapes arrays = shapes_of(inputs);
  for (const auto& [name, shape] : shapes) arrays.erase(name);
  shapes.merge(model_shapes(source.graph, settings, arrays));

  check_range(source.graph, settings, shapes);
  const auto weight_cache = has_symbolic_sizes(source.graph)
                                ? std::make_shared<plan::WeightCache>(source.graph)
                                : nullptr;

  // An engine's tuned kernels also serve other batch sizes, if its plan does.
  if (options.shapes.empty() && shapes != settings.shapes &&
      differ_in_batch_at_most(shapes, settings.shapes)) {
    Lowered as_saved = lower_for(source.graph, settings, settings.shapes, weight_cache);
    if (as_saved.plan.batch_is_dynamic) return as_saved;
  }
  Lowered lowered = lower_for(source.graph, settings, shapes, weight_cache);
  // The file's kernels stay, and go on serving the size that they were tuned for.
  std::vector<graph::InputShapes>& tuned_sizes = lowered.settings.tuned_sizes;
  if (!source.archive.empty() && !settings.is_for_cpu &&
      !differ_in_batch_at_most(lowered.settings.shapes, settings.shapes) &&
      std::ranges::count(tuned_sizes, settings.shapes) == 0)
    tuned_sizes.push_back(settings.shapes);
  return lowered;
}

/// The same for all runs of one size, so that kernel caches find it again: that of `base`, or less
/// for larger samples, which may not fit in memory as often.
std::int64_t batch_to_tune(const Built& base, const graph::InputShapes& shapes) {
  const auto per_sample = [](const graph::InputShapes& inputs) {
    std::int64_t elements = 0;
    for (const auto& [name, shape] : inputs) elements += element_count(shape) / shape.front();
    return elements;
  };
  const std::int64_t batch = base.plan().batch;
  return std::clamp<std::int64_t>(batch * per_sample(base.settings.shapes) / per_sample(shapes), 1,
                                  batch);
}

/// For another size than that of `base`, to get such `kernels`.
Lowered lower_beside(const graph::Graph& imported, const Built& base,
                     const graph::InputShapes& shapes, Built::Kernels kernels) {
  const bool is_tuned = kernels == Built::Kernels::tuned;
  const auto lower_at = [&](const graph::InputShapes& own) {
    return lower_for(imported, base.settings, own, base.weight_cache,
                     is_tuned ? passes::Verify::after_each_pass : passes::Verify::at_the_end);
  };
  const auto is_scalar = [](const auto& input) { return input.second.empty(); };
  if (base.plan().batch_is_dynamic && std::ranges::none_of(shapes, is_scalar)) {
    // A single sample may be lowered to other layers than several, which have no flexible kernels.
    const std::int64_t least = is_tuned ? 1 : std::min<std::int64_t>(base.plan().batch, 2);
    const std::int64_t batch = std::max(batch_to_tune(base, shapes), least);
    graph::InputShapes tuned = shapes;
    for (auto& [name, shape] : tuned) shape.front() = batch;
    Lowered lowered = lower_at(tuned);
    if (fitting_batch(lowered.plan, array_shapes(base.settings, shapes))) return lowered;
  }
  return lower_at(shapes);
}

Built assemble(Lowered lowered, OpenDevice on, std::shared_ptr<const plan::Program> program) {
  lowered.settings.is_for_cpu = on.device == Device::cpu();
  return {std::move(lowered.settings),    std::move(lowered.remarks), on.device,
          std::move(on.backend),          std::move(program),         std::move(lowered.literal),
          std::move(lowered.interface),   std::move(lowered.sizes),   Built::Kernels::tuned,
          std::move(lowered.weight_cache)};
}

Built compile(Lowered lowered, OpenDevice on) {
  const plan::Options& options = lowered.settings.plan;
  const auto preparation = on.backend->prepare(lowered.plan);
  plan::PriceList prices;
  if (lowered.weight_cache && on.backend->has_resizers())
    prices = plan::fuse_and_list_prices(lowered.plan, *on.backend, options, lowered.remarks);
  else
    plan::fuse(lowered.plan, *on.backend, options, lowered.remarks);
  lowered.plan.allows_branches = options.allows(plan::fusion::kBranches);
  std::shared_ptr<const plan::Program> program = on.backend->compile(std::move(lowered.plan));
  Built built = assemble(std::move(lowered), std::move(on), std::move(program));
  built.prices = std::move(prices);
  return built;
}

}  // namespace

std::vector<std::string> pass_names() {
  const std::vector<std::string_view> rewrites = passes::pass_names();
  std::vector<std::string> names(rewrites.begin(), rewrites.end());
  names.insert(names.end(), plan::fusion::kAll.begin(), plan::fusion::kAll.end());
  return names;
}

Built build(const Source& source, const Options& options, const graph::Tensors& inputs) {
  Lowered lowered = lower(source, options, inputs);
  if (!inputs.empty()) batch_of(lowered.plan, inputs);

  TimingCache timings(options);
  plan::KernelArchive archive = source.archive;
  archive.insert(timings.entries().begin(), timings.entries().end());
  OpenDevice device = open_device(
      options, {lowered.settings.tensor_cores, std::move(archive),
                !source.archive.empty() && !source.settings.is_for_cpu, lowered.settings.effort});
  if (!lowered.settings.caveat.empty() && options.on_message)
    options.on_message(Severity::warning, lowered.settings.caveat);
  if (source.graph.metadata().has_narrowed_doubles && options.on_message)
    options.on_message(Severity::warning,
                       "the model computes in float64, which qfuse narrows to float32");
  Built built = compile(std::move(lowered), std::move(device));
  timings.add(*built.program);
  return built;
}

Built build_on(const OpenDevice& device, const Source& source, const Options& options,
               const graph::Tensors& inputs) {
  return compile(lower(source, options, inputs), device);
}

Built specialize(const graph::Graph& imported, const Built& base,
                 const graph::InputShapes& shapes) {
  return compile(lower_beside(imported, base, shapes, Built::Kernels::tuned),
                 {base.device, base.backend});
}

Built build_for_batch(const graph::Graph& imported, const Built& base, std::int64_t batch) {
  graph::InputShapes shapes = base.settings.shapes;
  for (auto& [name, shape] : shapes) shape.front() = batch;
  Built built = compile(
      lower_for(imported, base.settings, shapes, base.weight_cache, passes::Verify::at_the_end),
      {base.device, base.backend->in_background()});
  if (!built.plan().batch_is_dynamic) fail("a plan for batch {} serves no other", batch);
  built.backend = base.backend;
  built.kernels = Built::Kernels::specialized;
  return built;
}

std::shared_ptr<const plan::Resizer> make_resizer(const graph::Graph& imported, const Built& base) {
  const Settings& settings = base.settings;
  if (!settings.is_flexible || !base.weight_cache || !base.backend->has_resizers()) return nullptr;
  std::vector<graph::InputShapes> bounds;
  for (const graph::InputShapes* given : {&settings.min_shapes, &settings.max_shapes})
    if (!given->empty()) bounds.push_back(complete_shapes(imported, *given, settings.shapes));

  plan::SizeSamples samples{.prices = base.prices, .options = settings.plan};
  offer_sample_sizes(imported, settings.shapes, bounds, [&](const graph::InputShapes& shapes) {
    try {
      samples.plans.push_back(lower_beside(imported, base, shapes, Built::Kernels::flexible).plan);
      return true;
    } catch (const Error&) {
      return false;
    }
  });
  return samples.plans.size() > 1 ? base.backend->make_resizer(*base.program, samples) : nullptr;
}

Built resize(const graph::Graph& imported, const Built& base, const plan::Resizer& resizer,
             const graph::InputShapes& shapes, Built::Kernels kernels) {
  Lowered lowered = lower_beside(imported, base, shapes, kernels);
  std::shared_ptr<const plan::Program> program =
      kernels == Built::Kernels::flexible ? resizer.flexible(lowered.plan, lowered.remarks)
                                          : resizer.specialized(lowered.plan, lowered.remarks);
  Built built = assemble(std::move(lowered), {base.device, base.backend}, std::move(program));
  built.kernels = kernels;
  return built;
}

bool differ_in_batch_at_most(const graph::InputShapes& first, const graph::InputShapes& second) {
  return std::ranges::equal(first, second, [](const auto& one, const auto& other) {
    const Shape& a = one.second;
    const Shape& b = other.second;
    return one.first == other.first && !a.empty() && a.size() == b.size() &&
           std::equal(a.begin() + 1, a.end(), b.begin() + 1);
  });
}

}  // namespace qfuse::engine
