#pragma once

#include "plan/backend.h"
#include "qfuse/benchmark.h"

namespace qfuse::engine {

/// Warms up and times `program`, which `backend` compiled. Leaves build_seconds at 0.
BenchmarkResult benchmark(const plan::Program& program, const plan::Backend& backend,
                          const BenchmarkOptions& options);

}  // namespace qfuse::engine
