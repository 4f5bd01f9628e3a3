#pragma once

#include <memory>
#include <vector>

#include "engine/source.h"
#include "engine/specializations.h"
#include "engine/workspace.h"
#include "qfuse/engine.h"

// What the public classes hide.

namespace qfuse {

struct Model::State {
  engine::Source source;
  double load_seconds = 0;
};

struct Engine::State {
  std::shared_ptr<engine::Specializations> sizes;
  std::shared_ptr<const engine::Built> built;  ///< One of those.
  double build_seconds = 0;
};

struct ExecutionContext::State {
  explicit State(const Engine::State& engine);

  /// Lets go of the sizes that the engine no longer keeps, but for the bound one and `next`.
  void drop_old_sizes(const engine::Built& next);

  /// Counts a run of the bound size, and binds better kernels for it if they are ready.
  void swap_in_better_kernels();

  /// What runs that size at that batch size: itself, or kernels for a larger batch.
  std::shared_ptr<const engine::Built> kernels_for(
      const std::shared_ptr<const engine::Built>& built, std::int64_t batch);

  const plan::Plan& plan() const { return bound->plan(); }

  std::shared_ptr<engine::Specializations> sizes;
  std::shared_ptr<const engine::Built> bound;  ///< The one for enqueue().
  /// Better ones that need more working memory, and so wait for the next set_shapes().
  std::weak_ptr<const engine::Built> postponed;
  engine::Workspace workspace;
  plan::Bindings bindings;
};

}  // namespace qfuse
