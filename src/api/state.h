#pragma once

#include <cstdint>
#include <memory>

#include "engine/builder.h"
#include "engine/source.h"
#include "engine/staging.h"
#include "qfuse/engine.h"

// What the public classes hide.

namespace qfuse {

struct Model::State {
  engine::Source source;
  double load_seconds = 0;
};

struct Engine::State {
  graph::Graph imported;
  engine::Built built;
  double build_seconds = 0;
  plan::KernelArchive inherited;  ///< From the engine file that this was loaded from.

  const plan::Plan& plan() const { return built.program->plan(); }
};

struct ExecutionContext::State {
  explicit State(std::shared_ptr<const Engine::State> owner);

  /// An executor that can run `batch`: the present one, if it is large enough.
  plan::Executor& executor_for(std::int64_t batch);

  std::shared_ptr<const Engine::State> engine;
  plan::Bindings bindings;
  engine::Staging staging;
  std::unique_ptr<plan::Executor> executor;
  std::int64_t largest_batch = 0;
};

}  // namespace qfuse
