#include "engine/workspace.h"

#include <utility>

#include "core/error.h"
#include "plan/memory/arena.h"

namespace qfuse::engine {

plan::Executor& Workspace::executor_for(const std::shared_ptr<const Built>& built,
                                        std::int64_t batch) {
  for (const Entry& entry : entries_)
    if (entry.built == built && batch <= entry.largest_batch) return *entry.executor;

  const std::int64_t bytes = plan::plan_memory(built->plan(), batch).arena_bytes;
  const bool grows = !arena_ || bytes > arena_bytes_;
  drop([&](const Entry& entry) {
    return entry.built == built || (grows && !entry.executor->is_captured());
  });
  if (grows) {
    arena_.reset();  // The old and the new arena need not fit at once.
    arena_ = built->backend->allocate(bytes);
    arena_bytes_ = bytes;
  }
  return *entries_.emplace_back(Entry{built, built->program->make_executor(batch, arena_), batch})
              .executor;
}

void Workspace::keep_only(const std::function<bool(const Built&)>& is_wanted) {
  drop([&](const Entry& entry) {
    return !is_wanted(*entry.built) && !entry.executor->is_captured();
  });
}

graph::Tensors Workspace::run(const std::shared_ptr<const Built>& built,
                              const graph::Tensors& inputs) {
  wait();
  check_faults("an earlier run failed: ");
  if (staged_ != built) {
    staging_.emplace(*built->backend, built->plan());
    staged_ = built;
  }
  const plan::Bindings& bindings = staging_->upload(inputs);
  executor_for(built, bindings.batch).enqueue(bindings, built->backend->stream());
  wait();
  check_faults();
  return staging_->download();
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
