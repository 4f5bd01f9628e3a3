#include "engine/specializations.h"

#include <algorithm>

#include "core/error.h"
#include "engine/array_shapes.h"
#include "engine/inputs.h"
#include "engine/refit.h"

namespace qfuse::engine {
namespace {

std::size_t checked_capacity(int sizes) {
  if (sizes < 0) fail("an engine cannot keep {} sizes; expected 0 or more", sizes);
  return sizes;
}

}  // namespace

Specializations::Specializations(const Source& source, const Options& options,
                                 const graph::Tensors& inputs)
    : imported_(source.graph),
      inherited_(source.archive),
      // An engine file may replace itself, as the new one holds the whole model too.
      input_files_(source.is_engine_file ? std::vector<std::filesystem::path>{}
                                         : source.input_files),
      options_(options),
      capacity_(checked_capacity(options.cached_sizes)),
      first_(std::make_shared<Built>(build(source, options, inputs))) {}

std::shared_ptr<const Built> Specializations::serving(const std::shared_ptr<const Built>& present,
                                                      const graph::InputShapes& arrays) {
  if (fitting_batch(present->plan(), arrays)) return present;
  const Settings& settings = present->settings;
  for (const auto& [name, array] : arrays) port_index(present->plan().inputs, name, "input");
  const graph::InputShapes given = model_shapes(imported_, settings, arrays);
  if (!takes_shapes(imported_, given)) refuse_shapes(present->plan(), arrays);

  const graph::InputShapes shapes = complete_shapes(imported_, given, settings.shapes);
  const graph::InputShapes all_arrays = array_shapes(settings, shapes);
  if (auto known = find(all_arrays)) return known;
  const std::scoped_lock compiling(backend_mutex_);
  if (auto made_meanwhile = find(all_arrays)) return made_meanwhile;
  auto made = std::make_shared<const Built>(specialize(imported_, *first_, shapes));

  const std::scoped_lock lock(recent_mutex_);
  recent_.insert(recent_.begin(), made);
  if (recent_.size() > capacity_) recent_.pop_back();
  return made;
}

std::shared_ptr<const Built> Specializations::running(const std::shared_ptr<const Built>& present,
                                                      const graph::Tensors& inputs) {
  if (!inputs.empty()) require_types(present->plan(), inputs);
  return serving(present, shapes_of(inputs));
}

std::shared_ptr<const Built> Specializations::find(const graph::InputShapes& arrays) {
  if (fitting_batch(first_->plan(), arrays)) return first_;
  const std::scoped_lock lock(recent_mutex_);
  const auto found = std::ranges::find_if(
      recent_, [&](const auto& built) { return fitting_batch(built->plan(), arrays).has_value(); });
  if (found == recent_.end()) return nullptr;
  std::rotate(recent_.begin(), found, found + 1);
  return recent_.front();
}

bool Specializations::keeps(const Built& built) {
  const std::scoped_lock lock(recent_mutex_);
  return &built == first_.get() ||
         std::ranges::any_of(recent_, [&](const auto& kept) { return kept.get() == &built; });
}

check::CheckReport Specializations::check(const Built& built, const graph::Tensors& inputs) {
  const std::scoped_lock compiling(backend_mutex_);
  return check::compare(built.literal, *built.program, *built.backend, inputs);
}

Source Specializations::source_of(const Built& built) {
  std::unique_lock lock(recent_mutex_);
  std::vector<std::shared_ptr<const Built>> others = recent_;
  lock.unlock();
  others.push_back(first_);

  const std::scoped_lock compiling(backend_mutex_);
  plan::KernelArchive archive = built.program->archive();
  for (const auto& other : others)
    if (other.get() != &built) archive.merge(other->program->archive());
  // Kernels for other devices and shapes stay, as this machine may be unable to tune them again.
  archive.insert(inherited_.begin(), inherited_.end());
  return {imported_, built.settings, std::move(archive)};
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
                        .effort = options_.effort};
  return std::make_shared<Specializations>(engine::refitted(source_of(built), weights), options,
                                           graph::Tensors{});
}

}  // namespace qfuse::engine
