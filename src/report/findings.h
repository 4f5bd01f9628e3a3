#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <vector>

#include "graph/remarks.h"
#include "plan/backend.h"

namespace qfuse::report {

/// Remarks that differ only in their names and numbers.
struct Finding {
  std::string reason;  ///< Of the remark with the most at stake, as is the remedy.
  std::string remedy;
  std::size_t count = 0;
  /// For each remark, the shortest of the layers that hold its nodes: the one that a fusion would
  /// remove, or that another kernel would speed up.
  std::set<std::size_t> layers;
  double microseconds = 0;  ///< Of those layers: the time at stake.
};

/// Missed fusions and layers on a general kernel, those with the most time at stake first. Fusions
/// that were slower are left out.
std::vector<Finding> findings_of(const plan::Program& program, const graph::Remarks& remarks);

}  // namespace qfuse::report
