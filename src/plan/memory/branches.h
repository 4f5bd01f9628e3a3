#pragma once

#include <span>
#include <vector>

#include "plan/ir/plan.h"

// Which layers may run at the same time.

namespace qfuse::plan {

/// Whether one layer waits for another, directly or through others.
class Precedence {
 public:
  Precedence() = default;
  explicit Precedence(const Prerequisites& prerequisites);

  /// Appends a layer.
  void add(std::span<const std::size_t> prerequisites);

  bool follows(std::size_t later, std::size_t earlier) const {
    return earlier < later && follows_[later][earlier];
  }

 private:
  std::vector<std::vector<bool>> follows_;
};

struct Branches {
  /// None is implied by the others. The one that should finish last comes first.
  Prerequisites prerequisites;
  double critical_path_us = 0;
};

/// Each layer waits for those whose results it reads, or whose inputs it overwrites. Layers of over
/// `long_us` also keep their order: each fills a GPU alone, and needs much memory.
Branches find_branches(const Plan& plan, std::span<const double> microseconds, double long_us);

}  // namespace qfuse::plan
