#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "check/check.h"
#include "core/background.h"
#include "core/threads.h"
#include "engine/builder.h"
#include "engine/larger_batches.h"
#include "engine/recent_sizes.h"

namespace qfuse::engine {

/// One model on one device, ready for the input sizes that were asked for most recently. Any
/// number of threads may use it.
class Specializations {
 public:
  Specializations(const Source& source, const Options& options, const graph::Tensors& inputs);

  const graph::Graph& imported() const { return imported_; }

  /// The size that was built. It runs the constructor's `inputs`, unless flexible kernels do.
  const std::shared_ptr<const Built>& first() const { return first_; }

  /// The working memory that the settings' largest shapes need on flexible kernels, or else 0.
  std::int64_t largest_arena_bytes() const { return largest_arena_bytes_; }

  /// Whether it is the first, one of its larger batches, or among the latest.
  bool keeps(const Built& built);

  /// The files behind the model that an engine file must not replace.
  const std::vector<std::filesystem::path>& input_files() const { return input_files_; }

  /// One that runs input arrays of these shapes: `present`, if that does. A new size gets flexible
  /// kernels if there are such. Throws Error if the model does not take the shapes.
  std::shared_ptr<const Built> serving(const std::shared_ptr<const Built>& present,
                                       const graph::InputShapes& arrays);

  /// As serving(), for tensors, whose names and types it checks first. None at all suit `present`.
  std::shared_ptr<const Built> running(const std::shared_ptr<const Built>& present,
                                       const graph::Tensors& inputs);

  /// As serving(), but with kernels that are tuned for the size.
  std::shared_ptr<const Built> tuned(const std::shared_ptr<const Built>& present,
                                     const graph::InputShapes& arrays);

  /// Hears that `built` is about to run at `batch`, and returns what could run in its place with
  /// better kernels, or else `built`. A flexible size or a large batch that keeps running is
  /// specialised in the background.
  std::shared_ptr<const Built> count_run(const std::shared_ptr<const Built>& built,
                                         std::int64_t batch);

  /// What runs `batch` with better kernels than `built`, which was tuned for a much smaller one, or
  /// else `built`.
  std::shared_ptr<const Built> for_batch(const std::shared_ptr<const Built>& built,
                                         std::int64_t batch);

  /// As running(), with the kernels that a context would take for their batch.
  std::shared_ptr<const Built> kernels_for(const std::shared_ptr<const Built>& present,
                                           const graph::Tensors& inputs);

  /// The first, if `built` is one of its larger batches. Otherwise `built`.
  std::shared_ptr<const Built> base_of(const std::shared_ptr<const Built>& built);

  bool specializes() const { return options_.specialize_after > 0; }
  void wait_for_background() { background_.wait(); }

  check::CheckReport check(const Built& built, const graph::Tensors& inputs);

  /// What builds as `built`, or as the first if `built` is not tuned, with the kernels of all the
  /// others.
  Source source_of(const Built& built);

  /// A build of that, on the same device, with the constants of `weights`. See engine/refit.h.
  std::shared_ptr<Specializations> refitted(const Built& built, const Source& weights);

 private:
  /// Of all inputs, in the model's order.
  graph::InputShapes completed(const Built& present, const graph::InputShapes& arrays) const;
  std::shared_ptr<const Built> tuned_at(const graph::InputShapes& shapes);
  bool was_saved_tuned(const graph::InputShapes& shapes) const;
  std::shared_ptr<const plan::Resizer> resizer();
  void count_batch(std::int64_t batch);
  void specialize_in_background(const graph::InputShapes& shapes);

  graph::Graph imported_;
  plan::KernelArchive inherited_;  ///< From the engine file that this was loaded from.
  std::vector<std::filesystem::path> input_files_;
  Options options_;
  RecentSizes recent_;  ///< Besides the first.
  std::shared_ptr<const Built> first_;
  LargerBatches larger_batches_;  ///< Of the first.

  PollingMutex backend_mutex_;  ///< Held while tuning, so that other sizes need not wait.
  PollingMutex resizer_mutex_;
  std::optional<std::shared_ptr<const plan::Resizer>> resizer_;  ///< Unset until it is needed.
  std::atomic<std::int64_t> largest_arena_bytes_ = 0;            ///< Set with the resizer.
  Background background_;  ///< Last, so that its jobs end first.
};

}  // namespace qfuse::engine
