#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string_view>

#include "engine/device.h"
#include "engine/source.h"
#include "qfuse/model.h"
#include "qfuse/options.h"
#include "quantize/data/dataset.h"

namespace qfuse::quantizer {

/// Where the quantizer's many graphs run. They share one back end, and so its compiled kernels.
struct Machine {
  /// Opens the device that `given` names or implies.
  explicit Machine(const Options& given);

  Options options;  ///< With the caller's callbacks.
  engine::OpenDevice device;
};

/// Runs a graph on inputs of any shapes: those of the first call on `device`, and others on the
/// CPU, which takes less time than compiling kernels for each.
class Runner {
 public:
  Runner(graph::Graph graph, engine::OpenDevice device);
  ~Runner();

  NamedTensors run(const NamedTensors& inputs);

 private:
  class Instance;

  engine::Source source_;
  engine::OpenDevice device_;
  std::unique_ptr<Instance> first_;
  std::unique_ptr<Instance> latest_;
};

engine::OpenDevice open_cpu();

/// Runs the graph on each batch, and calls `use` with the batch's number and with `values` by name,
/// as float32. `stage` is for on_progress.
void observe(const graph::Graph& graph, const std::set<graph::ValueId>& values, const Dataset& data,
             const Machine& machine, std::string_view stage,
             const std::function<void(std::size_t, const NamedTensors&)>& use);

}  // namespace qfuse::quantizer
