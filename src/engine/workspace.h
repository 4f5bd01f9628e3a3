#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/builder.h"
#include "engine/staging.h"

namespace qfuse::engine {

/// One context's memory. Its runs never overlap, so the executors for all input sizes of an engine
/// share one arena, as large as the largest has needed.
class Workspace {
 public:
  /// Kernels for a larger batch may fuse other layers, and so need a little more memory.
  explicit Workspace(bool awaits_larger_batches = false)
      : awaits_larger_batches_(awaits_larger_batches) {}

  /// Makes the first arena so large, if the device has the memory. Call it before all else.
  void reserve(const plan::Backend& backend, std::int64_t bytes);

  /// An executor that can run `batch`: an earlier one, if that is large enough.
  plan::Executor& executor_for(const std::shared_ptr<const Built>& built, std::int64_t batch) {
    return *entry_for(built, batch).executor;
  }

  /// Makes an executor of `better` for the batches that `built` has one for, unless the arena would
  /// have to grow for that. It waits for no run. Returns whether there is one.
  bool prepare_swap(const Built& built, const std::shared_ptr<const Built>& better);

  /// `other` if it can run `batch` in place of `built` within the arena, or else `built`. Both then
  /// have executors for the same batches.
  std::shared_ptr<const Built> choose(const std::shared_ptr<const Built>& built,
                                      const std::shared_ptr<const Built>& other,
                                      std::int64_t batch);

  /// `bindings` have the model's outputs. It adds the memory for the list of sizes, if there is
  /// one.
  void enqueue(const std::shared_ptr<const Built>& built, plan::Bindings& bindings,
               plan::Stream stream);

  /// The list that the last enqueue() of `built` has written. Call wait() first.
  Tensor sizes_of(const Built& built) const;

  /// Lets go of the sizes that are not wanted, but for those that a caller's graph has captured.
  void keep_only(const std::function<bool(const Built&)>& is_wanted);

  /// Copies in, runs after all that was queued, and copies out. Throws as check_faults().
  /// `kernels` is what choose() has given for `built`.
  graph::Tensors run(const std::shared_ptr<const Built>& built,
                     const std::shared_ptr<const Built>& kernels, const graph::Tensors& inputs);

  void wait();

  /// Throws Error, once, if a run has reported a fault. `prefix` starts the message.
  void check_faults(std::string_view prefix = "");

 private:
  struct Entry {
    std::shared_ptr<const Built> built;
    plan::Memory sizes;
    std::unique_ptr<plan::Executor> executor;
    std::int64_t largest_batch;
    bool has_sizes = false;            ///< Whether a run has been queued that writes them.
    const Built* too_large = nullptr;  ///< The last that choose() had no room for.
  };

  Entry& entry_for(const std::shared_ptr<const Built>& built, std::int64_t batch);
  void grow(const plan::Backend& backend, std::int64_t needed, std::int64_t wanted);
  void drop(const std::function<bool(const Entry&)>& is_dropped);
  void note_fault(Entry& entry);

  bool awaits_larger_batches_;
  std::shared_ptr<const Built> staged_;  ///< What staging_ is for.
  std::optional<Staging> staging_;
  plan::Memory arena_;
  std::int64_t arena_bytes_ = 0;
  std::vector<Entry> entries_;
  std::string fault_;  ///< Not thrown yet.
};

}  // namespace qfuse::engine
