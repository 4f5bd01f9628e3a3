#pragma once

#include <cstdint>
#include <string>
#include <vector>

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
};

std::string to_string(const BenchmarkResult& result);
std::string to_json(const BenchmarkResult& result);

}  // namespace qfuse
