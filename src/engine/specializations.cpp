#include "engine/specializations.h"

#include <algorithm>

#include "core/error.h"
#include "engine/array_shapes.h"
#include "engine/inputs.h"
#include "engine/refit.h"
#include "engine/sample_sizes.h"
#include "engine/timing_cache.h"
#include "plan/memory/arena.h"

namespace qfuse::engine {
namespace {

/// An engine file with flexible kernels is built as it was saved, whatever it is about to run.
graph::Tensors inputs_to_build_for(const Source& source, const Options& options,
                                   const graph::Tensors& inputs) {
  const bool is_ready = source.is_engine_file && source.settings.is_flexible &&
                        !source.settings.is_for_cpu && options.flexible.value_or(true) &&
                        has_symbolic_sizes(source.graph);
  return is_ready && options.shapes.empty() ? graph::Tensors{} : inputs;
}

std::int64_t arena_bytes_at_most(const graph::Graph& imported, const Built& base,
                                 const plan::Resizer& resizer) try {
  const Settings& settings = base.settings;
  if (settings.max_shapes.empty()) return 0;
  const graph::InputShapes shapes = complete_shapes(imported, settings.max_shapes, settings.shapes);
  const Built largest = resize(imported, base, resizer, shapes, Built::Kernels::flexible);
  const std::optional<std::int64_t> batch =
      fitting_batch(largest.plan(), array_shapes(settings, shapes));
  return plan::plan_memory(largest.plan(), batch.value_or(largest.plan().batch)).arena_bytes;
} catch (const Error&) {
  return 0;  // A bound need not be a size that the model takes.
}

const Options& with_valid_run_count(const Options& options) {
  if (options.specialize_after < 0)
    fail("specialize_after is {}; expected a number of runs, or 0 for never",
         options.specialize_after);
  return options;
}

}  // namespace

Specializations::Specializations(const Source& source, const Options& options,
                                 const graph::Tensors& inputs)
    : imported_(source.graph),
      inherited_(source.archive),
      // An engine file may replace itself, as the new one holds the whole model too.
      input_files_(source.is_engine_file ? std::vector<std::filesystem::path>{}
                                         : source.input_files),
      options_(with_valid_run_count(options)),
      recent_(options.cached_sizes),
      first_(std::make_shared<Built>(
          build(source, options, inputs_to_build_for(source, options, inputs)))) {
  // A build for a target compiles nothing until it is saved or run.
  if (options.target_sm) return;
  try {
    resizer();
  } catch (const Error&) {
    // Without NVRTC, a file from another GPU may still run its own size. A new one tries again.
    if (!source.is_engine_file) throw;
  }
}

std::shared_ptr<const plan::Resizer> Specializations::resizer() {
  const std::scoped_lock lock(resizer_mutex_);
  if (resizer_) return *resizer_;
  const std::scoped_lock compiling(backend_mutex_);
  const std::shared_ptr<const plan::Resizer> made = make_resizer(imported_, *first_);
  resizer_ = made;
  if (!made) return nullptr;
  TimingCache(options_).add(*made);
  largest_arena_bytes_ = arena_bytes_at_most(imported_, *first_, *made);
  if (const std::vector<std::string> fixed = made->fixed_layers();
      !fixed.empty() && options_.on_message)
    options_.on_message(Severity::info,
                        formatted("each new input size will compile {} of the layers, such as '{}'",
                                  fixed.size(), fixed.front()));
  return made;
}

graph::InputShapes Specializations::completed(const Built& present,
                                              const graph::InputShapes& arrays) const {
  for (const auto& [name, array] : arrays) port_index(present.plan().inputs, name, "input");
  const graph::InputShapes given = model_shapes(imported_, present.settings, arrays);
  if (!takes_shapes(imported_, given)) refuse_shapes(present.plan(), arrays);
  return complete_shapes(imported_, given, present.settings.shapes);
}

std::shared_ptr<const Built> Specializations::serving(const std::shared_ptr<const Built>& present,
                                                      const graph::InputShapes& arrays) {
  if (fitting_batch(present->plan(), arrays)) return present;
  const graph::InputShapes shapes = completed(*present, arrays);
  const graph::InputShapes all_arrays = array_shapes(present->settings, shapes);
  if (fitting_batch(first_->plan(), all_arrays)) return first_;
  if (auto known = recent_.find(all_arrays)) return known;

  const std::shared_ptr<const plan::Resizer> flexible = resizer();
  try {
    if (!flexible || was_saved_tuned(shapes)) return tuned_at(shapes);
  } catch (const Error&) {
    if (!flexible) throw;  // Otherwise the file's kernels may be for another GPU, without NVRTC.
  }
  auto made = std::make_shared<const Built>(
      resize(imported_, *first_, *flexible, shapes, Built::Kernels::flexible));
  recent_.add(made);
  // Another thread may have been faster.
  const std::shared_ptr<const Built> kept = recent_.find(all_arrays);
  return kept ? kept : made;
}

std::shared_ptr<const Built> Specializations::running(const std::shared_ptr<const Built>& present,
                                                      const graph::Tensors& inputs) {
  if (!inputs.empty()) require_types(present->plan(), inputs);
  return serving(present, shapes_of(inputs));
}

std::shared_ptr<const Built> Specializations::tuned(const std::shared_ptr<const Built>& present,
                                                    const graph::InputShapes& arrays) {
  if (present->kernels == Built::Kernels::tuned && fitting_batch(present->plan(), arrays))
    return present;
  return tuned_at(completed(*present, arrays));
}

std::shared_ptr<const Built> Specializations::tuned_at(const graph::InputShapes& shapes) {
  const graph::InputShapes arrays = array_shapes(first_->settings, shapes);
  if (fitting_batch(first_->plan(), arrays)) return first_;
  const auto find_tuned = [&] {
    const std::shared_ptr<const Built> known = recent_.find(arrays);
    return known && known->kernels == Built::Kernels::tuned ? known : nullptr;
  };
  if (auto known = find_tuned()) return known;
  const std::scoped_lock compiling(backend_mutex_);
  if (auto made_meanwhile = find_tuned()) return made_meanwhile;
  auto made = std::make_shared<const Built>(specialize(imported_, *first_, shapes));
  // A context may swap it in for flexible kernels, and must not then wait for the compiler.
  if (!options_.target_sm && first_->backend->has_resizers()) made->program->load();
  recent_.add(made);
  return made;
}

bool Specializations::was_saved_tuned(const graph::InputShapes& shapes) const {
  return std::ranges::any_of(first_->settings.tuned_sizes, [&](const graph::InputShapes& saved) {
    return first_->plan().batch_is_dynamic ? differ_in_batch_at_most(saved, shapes)
                                           : saved == shapes;
  });
}

std::shared_ptr<const Built> Specializations::count_run(const std::shared_ptr<const Built>& built,
                                                        std::int64_t batch) {
  if (built == first_) count_batch(batch);
  if (built->kernels != Built::Kernels::flexible) return built;
  graph::InputShapes arrays;
  for (const plan::Port& port : built->plan().inputs)
    arrays[port.name] = shape_at(built->plan(), port, batch);
  const std::shared_ptr<const Built> kept = recent_.find(arrays);
  if (!kept) recent_.add(built);
  if (kept && kept->kernels > built->kernels) return kept;

  // The code of a user's operator may not expect another thread.
  if (recent_.count_run(kept ? *kept : *built) == options_.specialize_after && specializes() &&
      std::ranges::none_of(built->plan().layers, &plan::Layer::as<plan::Custom>))
    background_.add([this, shapes = built->settings.shapes] { specialize_in_background(shapes); });
  return built;
}

/// If the job fails, as it does without NVRTC, the batch keeps the first's kernels.
void Specializations::count_batch(std::int64_t batch) {
  const std::int64_t wanted = batch_to_build_for(*first_, batch);
  if (wanted == first_->plan().batch ||
      larger_batches_.count_run(wanted) != options_.specialize_after)
    return;
  background_.add([this, wanted] {
    larger_batches_.add(wanted,
                        std::make_shared<const Built>(build_for_batch(imported_, *first_, wanted)));
  });
}

std::shared_ptr<const Built> Specializations::for_batch(const std::shared_ptr<const Built>& built,
                                                        std::int64_t batch) {
  if (base_of(built) != first_) return built;
  const std::int64_t wanted = batch_to_build_for(*first_, batch);
  if (wanted == first_->plan().batch) return first_;
  const std::shared_ptr<const Built> found = larger_batches_.find(wanted);
  return found ? found : first_;
}

std::shared_ptr<const Built> Specializations::kernels_for(
    const std::shared_ptr<const Built>& present, const graph::Tensors& inputs) {
  const std::shared_ptr<const Built> built = running(present, inputs);
  return for_batch(built, fitting_batch(built->plan(), shapes_of(inputs)).value());
}

std::shared_ptr<const Built> Specializations::base_of(const std::shared_ptr<const Built>& built) {
  const bool is_specialized = built->kernels == Built::Kernels::specialized;
  return is_specialized && larger_batches_.contains(*built) ? first_ : built;
}

/// If it fails, as it does without NVRTC, the size keeps its flexible kernels.
void Specializations::specialize_in_background(const graph::InputShapes& shapes) {
  const graph::InputShapes arrays = array_shapes(first_->settings, shapes);
  const auto is_still_wanted = [&](const auto& kept) {
    return kept->kernels == Built::Kernels::flexible && fitting_batch(kept->plan(), arrays);
  };
  if (std::ranges::none_of(recent_.all(), is_still_wanted)) return;
  recent_.add(std::make_shared<const Built>(
      resize(imported_, *first_, *resizer(), shapes, Built::Kernels::specialized)));
}

bool Specializations::keeps(const Built& built) {
  return &built == first_.get() || larger_batches_.contains(built) ||
         std::ranges::any_of(recent_.all(), [&](const auto& kept) { return kept.get() == &built; });
}

check::CheckReport Specializations::check(const Built& built, const graph::Tensors& inputs) {
  const std::scoped_lock compiling(backend_mutex_);
  return check::compare(built.literal, *built.program, *built.backend, inputs);
}

Source Specializations::source_of(const Built& built) {
  const Built& saved = built.kernels == Built::Kernels::tuned ? built : *first_;
  std::vector<std::shared_ptr<const Built>> others = recent_.all();
  others.push_back(first_);
  std::shared_ptr<const plan::Resizer> flexible = &saved == first_.get() ? resizer() : nullptr;

  const std::scoped_lock compiling(backend_mutex_);
  Source source{imported_, saved.settings, saved.program->archive()};
  if (&saved != first_.get()) flexible = make_resizer(imported_, saved);
  if (flexible) source.archive.merge(flexible->archive());
  std::vector<graph::InputShapes>& tuned_sizes = source.settings.tuned_sizes;
  for (const auto& other : others) {
    if (other.get() == &saved) continue;
    source.archive.merge(other->program->archive());
    if (other->kernels == Built::Kernels::tuned && !saved.settings.is_for_cpu &&
        std::ranges::count(tuned_sizes, other->settings.shapes) == 0)
      tuned_sizes.push_back(other->settings.shapes);
  }
  // Kernels for other devices and shapes stay, as this machine may be unable to tune them again.
  source.archive.insert(inherited_.begin(), inherited_.end());
  return source;
}

std::shared_ptr<Specializations> Specializations::refitted(const Built& built,
                                                           const Source& weights) {
  // The settings hold the rest.
  const Options options{.device = options_.target_sm ? options_.device : built.device,
                        .target_sm = options_.target_sm,
                        .cache_folder = options_.cache_folder,
                        .on_message = options_.on_message,
                        .on_progress = options_.on_progress,
                        .restrict_to_sm = options_.restrict_to_sm,
                        .cached_sizes = options_.cached_sizes,
                        .tune = options_.tune,
                        .effort = options_.effort,
                        .specialize_after = options_.specialize_after};
  return std::make_shared<Specializations>(engine::refitted(source_of(built), weights), options,
                                           graph::Tensors{});
}

}  // namespace qfuse::engine
