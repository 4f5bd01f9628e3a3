#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "check/check.h"
#include "core/threads.h"
#include "engine/builder.h"

namespace qfuse::engine {

/// One model on one device, compiled for the input sizes that were asked for most recently. Any
/// number of threads may use it.
class Specializations {
 public:
  Specializations(const Source& source, const Options& options, const graph::Tensors& inputs);

  const graph::Graph& imported() const { return imported_; }
  const std::shared_ptr<const Built>& first() const { return first_; }

  /// Whether it is the first, or among the latest.
  bool keeps(const Built& built);

  /// The files behind the model that an engine file must not replace.
  const std::vector<std::filesystem::path>& input_files() const { return input_files_; }

  /// One that runs input arrays of these shapes: `present`, if that does. Throws Error if the model
  /// does not take them.
  std::shared_ptr<const Built> serving(const std::shared_ptr<const Built>& present,
                                       const graph::InputShapes& arrays);

  /// As serving(), for tensors, whose names and types it checks first. None at all suit `present`.
  std::shared_ptr<const Built> running(const std::shared_ptr<const Built>& present,
                                       const graph::Tensors& inputs);

  check::CheckReport check(const Built& built, const graph::Tensors& inputs);

  /// What builds as `built`, with the kernels of all the others.
  Source source_of(const Built& built);

  /// A build of that, on the same device, with the constants of `weights`. See engine/refit.h.
  std::shared_ptr<Specializations> refitted(const Built& built, const Source& weights);

 private:
  std::shared_ptr<const Built> find(const graph::InputShapes& arrays);

  graph::Graph imported_;
  plan::KernelArchive inherited_;  ///< From the engine file that this was loaded from.
  std::vector<std::filesystem::path> input_files_;
  Options options_;
  std::size_t capacity_;  ///< Besides the first.
  std::shared_ptr<const Built> first_;

  PollingMutex backend_mutex_;  ///< Held while compiling, so that known sizes need not wait.
  PollingMutex recent_mutex_;
  std::vector<std::shared_ptr<const Built>> recent_;  ///< The latest first.
};

}  // namespace qfuse::engine
