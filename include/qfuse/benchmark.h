#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "qfuse/layout.h"
#include "qfuse/model.h"

namespace qfuse {

struct BenchmarkOptions {
  NamedTensors inputs;  ///< Generated if empty.
  double warm_up_seconds = 0.2;
  double seconds = 1;    ///< About how long to measure. It takes 10 to 10,000 runs.
  bool profile = false;  ///< Also times each layer.
};

struct LayerTime {
  std::string name;
  std::string kernel;
  double median_us = 0;
};

/// Times of the whole graph, from its inputs on the device to its outputs on the device.
struct BenchmarkResult {
  std::string device;
  std::int64_t batch = 1;
  std::int64_t runs = 0;
  double median_us = 0;
  double p99_us = 0;
  double build_seconds = 0;  ///< Of reading the model and building the engine.
  std::int64_t launches = 0;
  std::int64_t arena_bytes = 0;
  std::int64_t peak_live_bytes = 0;  ///< The largest set of activations alive at once.
  /// If profiled: the time that each layer adds to a run.
  std::vector<LayerTime> layers;
  std::int64_t profiled_runs = 0;  ///< Of which each of those is the median.
};

std::string to_string(const BenchmarkResult& result);
std::string to_json(const BenchmarkResult& result);

/// Noise with structure at every scale, as benchmarks and checks generate it.
Tensor sample_input(const TensorInfo& input, std::uint64_t seed = 0);

struct TraceOptions {
  NamedTensors inputs;  ///< Generated if empty.
  double warm_up_seconds = 0.2;
  double seconds = 1;
  std::int64_t fewest_runs = 10;  ///< On each stream, even if they take longer than `seconds`.
  int streams = 1;                ///< Each has a context of its own. The CPU takes them in turn.
  bool transfers = true;          ///< Whether each run copies from and to the host.
};

/// In milliseconds since the warm-up began.
struct Interval {
  double start_ms = 0;
  double end_ms = 0;

  double milliseconds() const { return end_ms - start_ms; }
};

/// The copies of one run overlap the computation of the runs before and after it.
struct TracedRun {
  Interval enqueue;  ///< On the host.
  Interval upload;
  Interval compute;
  Interval download;
};

struct Trace {
  std::int64_t warm_up_runs = 0;
  std::vector<TracedRun> runs;  ///< After the warm-up, by their start.
  NamedTensors outputs;
  /// If not empty, why the outputs are wrong. See ExecutionContext::synchronize().
  std::string fault;
};

}  // namespace qfuse
