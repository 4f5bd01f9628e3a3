#include "engine/workspace.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "engine/larger_batches.h"
#include "engine/real_shapes.h"
#include "plan/memory/arena.h"

namespace qfuse::engine {

void Workspace::reserve(const plan::Backend& backend, std::int64_t bytes) try {
  if (bytes == 0) return;
  arena_ = backend.allocate(bytes);
  arena_bytes_ = bytes;
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): smaller sizes may still fit.
}

void Workspace::grow(const plan::Backend& backend, std::int64_t needed, std::int64_t wanted) {
  arena_.reset();  // The old and the new arena need not fit at once.
  if (wanted > needed) reserve(backend, wanted);
  if (arena_) return;
  arena_ = backend.allocate(needed);
  arena_bytes_ = needed;
}

Workspace::Entry& Workspace::entry_for(const std::shared_ptr<const Built>& built,
                                       std::int64_t batch) {
  for (Entry& entry : entries_)
    if (entry.built == built && batch <= entry.largest_batch) return entry;

  const std::int64_t bytes = plan::plan_memory(built->plan(), batch).arena_bytes;
  const bool awaits_others =
      awaits_larger_batches_ && batch_to_build_for(*built, batch) != built->plan().batch;
  const std::int64_t wanted = bytes + (awaits_others ? bytes / 4 : 0);
  const bool grows = !arena_ || wanted > arena_bytes_;
  drop([&](const Entry& entry) {
    return entry.built == built || (grows && !entry.executor->is_captured());
  });
  if (grows) grow(*built->backend, bytes, wanted);
  plan::Memory sizes;
  if (const plan::Plan& plan = built->plan(); !built->sizes.output.empty())
    sizes = built->backend->allocate(plan.bytes(plan.outputs.back().buffer, batch));
  return entries_.emplace_back(
      Entry{built, std::move(sizes), built->program->make_executor(batch, arena_), batch});
}

bool Workspace::prepare_swap(const Built& built, const std::shared_ptr<const Built>& better) {
  const auto entry =
      std::ranges::find(entries_, &built, [](const Entry& one) { return one.built.get(); });
  if (entry == entries_.end()) return false;
  const std::int64_t batch = entry->largest_batch;
  if (better->plan().batch_is_dynamic != built.plan().batch_is_dynamic ||
      plan::plan_memory(better->plan(), batch).arena_bytes > arena_bytes_)
    return false;
  entry_for(better, batch);
  return true;
}

std::shared_ptr<const Built> Workspace::choose(const std::shared_ptr<const Built>& built,
                                               const std::shared_ptr<const Built>& other,
                                               std::int64_t batch) {
  if (other == built) return built;
  Entry& own = entry_for(built, batch);
  const auto is_ready = [&](const Entry& entry) {
    return entry.built == other && entry.largest_batch >= own.largest_batch;
  };
  if (std::ranges::any_of(entries_, is_ready)) return other;
  if (own.too_large != other.get() && prepare_swap(*built, other)) return other;
  own.too_large = other.get();
  return built;
}

void Workspace::enqueue(const std::shared_ptr<const Built>& built, plan::Bindings& bindings,
                        plan::Stream stream) {
  Entry& entry = entry_for(built, bindings.batch);
  bindings.outputs.resize(built->plan().outputs.size());
  if (entry.sizes) bindings.outputs.back() = entry.sizes.get();
  entry.executor->enqueue(bindings, stream);
  entry.has_sizes = true;
}

Tensor Workspace::sizes_of(const Built& built) const {
  const auto entry =
      std::ranges::find(entries_, &built, [](const Entry& one) { return one.built.get(); });
  if (entry == entries_.end() || !entry->has_sizes)
    fail("the shape of an output depends on the data; call enqueue() before asking for it");
  Tensor sizes(DType::i64, built.plan().outputs.back().shape);
  built.backend->download(sizes.bytes(), entry->sizes.get());
  return sizes;
}

void Workspace::keep_only(const std::function<bool(const Built&)>& is_wanted) {
  drop([&](const Entry& entry) {
    return !is_wanted(*entry.built) && !entry.executor->is_captured();
  });
}

graph::Tensors Workspace::run(const std::shared_ptr<const Built>& built,
                              const std::shared_ptr<const Built>& kernels,
                              const graph::Tensors& inputs) {
  wait();
  check_faults("an earlier run failed: ");
  if (staged_ != built) {
    staging_.emplace(*built->backend, built->plan());
    staged_ = built;
  }
  const plan::Bindings& bindings = staging_->upload(inputs);
  executor_for(kernels, bindings.batch).enqueue(bindings, built->backend->stream());
  wait();
  check_faults();
  return with_real_shapes(*built, staging_->download());
}

void Workspace::wait() {
  for (const Entry& entry : entries_) entry.executor->wait();
}

void Workspace::check_faults(std::string_view prefix) {
  for (Entry& entry : entries_) note_fault(entry);
  if (!fault_.empty()) fail("{}{}", prefix, std::exchange(fault_, {}));
}

void Workspace::drop(const std::function<bool(const Entry&)>& is_dropped) {
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    if (!is_dropped(*entry)) {
      ++entry;
      continue;
    }
    entry->executor->wait();
    note_fault(*entry);
    entry->executor.reset();  // Before its program.
    entry = entries_.erase(entry);
  }
}

void Workspace::note_fault(Entry& entry) {
  const std::optional<plan::LayerFault> fault = entry.executor->take_fault();
  if (fault && fault_.empty()) fault_ = plan::describe(entry.built->plan(), *fault);
}

}  // namespace qfuse::engine
