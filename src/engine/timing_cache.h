#pragma once

#include "plan/backend.h"
#include "plan/resizer.h"
#include "qfuse/options.h"

namespace qfuse::engine {

/// The file Options::timing_cache. Its faults are warnings: a build only takes longer without it.
class TimingCache {
 public:
  /// Reads the file, if there is one. `options` must outlive it.
  explicit TimingCache(const Options& options);

  const plan::KernelArchive& entries() const { return entries_; }

  /// Writes the file again with the program's entries, unless it is another tool's.
  void add(const plan::Program& program);
  void add(const plan::Resizer& resizer);

 private:
  void write_with(plan::KernelArchive added);
  void warn(const std::string& message) const;

  const Options& options_;
  plan::KernelArchive entries_;
  bool may_write_;
};

}  // namespace qfuse::engine
