#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace qfuse::plan {

/// A fusion that a back end may refuse, or find slower.
struct OptionalFusion {
  std::vector<std::string> nodes;
  std::string when_missed;  ///< "'pool' is not fused into 'stem'"
};

/// Layers that do the same work as those of a choice.
struct Form {
  std::vector<Layer> layers;
  std::vector<std::size_t> fusions;  ///< Indices into Choice::fusions.
};

/// Some layers of a plan, and the forms that they could take. No layer is in two choices.
struct Choice {
  std::vector<std::size_t> layers;
  std::size_t position = 0;  ///< The one of `layers` in whose place a fused form can run.
  std::vector<OptionalFusion> fusions;
  std::vector<Form> forms;  ///< The first is the layers as they are.
};

/// Which layers use a buffer.
struct Traffic {
  std::optional<std::size_t> writer;
  std::vector<std::size_t> readers;  ///< Once for each view.
};

}  // namespace qfuse::plan
