#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "qfuse/benchmark.h"
#include "qfuse/context.h"
#include "qfuse/layout.h"
#include "qfuse/model.h"
#include "qfuse/options.h"
#include "qfuse/tensor.h"

namespace qfuse {

struct CheckResult {
  bool passed = false;
  std::string verdict;  ///< One line, which names the first layer that differs.
  std::string table;    ///< The figures of each layer.
};

/// A model compiled for one device. It never changes: copies share it, and any number of threads
/// may use it at once.
class Engine {
 public:
  /// Fuses, compiles and tunes. Kernels that an engine file holds for this GPU are used as they
  /// are.
  ///
  /// With `inputs`, the engine is built so that it can run them: they are checked before any
  /// tuning, and supply the shapes that `options` leaves open.
  static Engine build(const Model& model, const Options& options = {},
                      const NamedTensors& inputs = {});

  /// Builds from an ONNX file or an engine file.
  static Engine load(const std::filesystem::path& path, const Options& options = {});

  /// Writes an engine file as write_file() does, and never over the ONNX model or its data.
  void save(const std::filesystem::path& path) const;

  /// What save() writes, for Model::from_bytes().
  std::string to_bytes() const;

  /// An engine with this one's kernels, options and device, and the weights and scales of another
  /// export of the same network. Throws Error, with the first difference, for another network.
  Engine refitted(const Model& weights) const;

  /// The network that it was built from, without the options of the build.
  Model model() const;

  /// At batch().
  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;

  /// The batch size that the engine was tuned for.
  std::int64_t batch() const;
  /// Whether it also runs every other batch size, the first extent of all inputs and outputs.
  bool batch_is_dynamic() const;

  /// The engine that runs input arrays of these shapes, as a context would: this one, or one for
  /// another size of the model's symbolic dimensions, or one that the background has built for a
  /// large batch. A new size gets flexible kernels, if the engine has such. Inputs that are left
  /// out follow the others.
  Engine resized(const NamedShapes& shapes) const;

  /// The same with kernels that are compiled and tuned for the size, which takes about as long as a
  /// build. They are then kept for all copies and contexts of this engine, and for save().
  Engine specialized(const NamedShapes& shapes) const;

  /// Whether this size runs on flexible kernels, which take the sizes at run time.
  bool is_flexible() const;

  /// Returns once no size is being specialised in the background. See Options::specialize_after.
  void wait_for_specializations() const;

  /// Whether it has indices, integer divisors or sizes that only a run can check.
  bool checks_operands() const;

  Device device() const;
  /// For people: "NVIDIA H100 80GB HBM3".
  std::string device_name() const;

  /// Which nodes became which kernel, and why some fusions did not happen.
  std::string explain() const;
  std::string explain_json() const;
  std::string explain_svg() const;

  /// Compares each layer with the graph as ONNX defines it, on `inputs` or on generated ones.
  CheckResult check(const NamedTensors& inputs = {}) const;

  BenchmarkResult benchmark(const BenchmarkOptions& options = {}) const;

  /// Times each step of many runs, as an application sees them.
  Trace trace(const TraceOptions& options = {}) const;

  /// The context keeps the engine alive.
  ExecutionContext create_context() const;

  struct State;

 private:
  explicit Engine(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

/// The content of an engine file, refitted as by Engine::refitted(). It needs no device.
std::string refit_engine_file(const Model& engine_file, const Model& weights);

}  // namespace qfuse
