#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plan/ir/faults.h"
#include "plan/ir/plan.h"

namespace qfuse::plan {

/// A CUstream on the GPU, where null is the default stream. The CPU ignores it.
using Stream = void*;

/// Memory of the kind that a back end's layers read and write, aligned to kArenaAlignment.
using Memory = std::shared_ptr<void>;

/// Compiled kernels and tuning results, which an engine file stores without looking inside.
/// Entries that do not fit the GPU or this version of qfuse are ignored.
using KernelArchive = std::map<std::string, std::string>;

/// Where one run finds the model's inputs and outputs, in the order of the plan's ports.
struct Bindings {
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
  std::int64_t batch = 1;

  bool operator==(const Bindings&) const = default;
};

/// Runs a program in an arena. One thread at a time may use it. Its end waits for its last run.
class Executor {
 public:
  virtual ~Executor() = default;

  /// Runs all layers. The GPU returns once the work is queued, the CPU once it is done.
  virtual void enqueue(const Bindings& bindings, Stream stream) = 0;

  /// Returns once the last enqueue() is done, and the last replay of a graph that captured one.
  virtual void wait() {}

  /// The first layer that has found a fault since the last call. It waits only if there is one.
  virtual std::optional<LayerFault> take_fault() { return std::nullopt; }

  /// Whether a graph of the caller's has captured a run, and so uses the arena.
  virtual bool is_captured() const { return false; }

  /// Runs one layer, on whatever its buffers hold.
  virtual void enqueue_layer(std::size_t layer, const Bindings& bindings, Stream stream) = 0;

  /// Where layers overlap, so that timing them apart misleads: the microseconds that each adds to a
  /// whole run, as the median of `runs`. Empty elsewhere.
  virtual std::vector<double> time_overlapping_layers(const Bindings&, int /*runs*/) { return {}; }

  /// Where an arena buffer lies.
  virtual void* address(BufferId buffer) const = 0;
};

/// What runs a layer.
struct KernelInfo {
  std::string name;         ///< The family, then the tactic.
  std::string note;         ///< Why no fast family applies, if none does.
  std::string remedy;       ///< What would let one apply.
  double microseconds = 0;  ///< 0 if unknown.
  bool timed = false;       ///< Whether that is the tuner's measurement, or only a cost model's.
};

/// A plan with its kernels and packed weights. Immutable, and shared by its executors.
class Program {
 public:
  virtual ~Program() = default;

  virtual const Plan& plan() const = 0;
  virtual KernelInfo kernel(std::size_t layer) const = 0;

  /// All that the back end needs to make this program again without tuning or compiling.
  virtual KernelArchive archive() const = 0;

  /// Compiles and loads now what the first executor would.
  virtual void load() const {}

  /// An executor for batches up to `largest_batch`. It keeps what it needs of the program alive.
  /// `arena` is as large as plan_memory() says, or null for one of its own.
  virtual std::unique_ptr<Executor> make_executor(std::int64_t largest_batch,
                                                  Memory arena) const = 0;
};

/// A back end's answer to what some layers would cost.
struct Price {
  double microseconds = 0;
  std::string refusal;  ///< If not empty: why it cannot run them.
  std::string remedy;   ///< What would let it, if anything.
};

class Pricer {
 public:
  virtual ~Pricer() = default;

  /// The price of each list of layers, by cost model or by timing. Only a layer of several
  /// stages may be refused.
  virtual std::vector<Price> price(std::span<const std::vector<Layer>> alternatives) = 0;
};

class Resizer;
struct SizeSamples;

class Backend : public Pricer {
 public:
  /// For people: "NVIDIA H100 80GB HBM3", "CPU (avx512-vnni, 16 threads)".
  virtual std::string device_name() const = 0;

  /// Announces the plan that the next calls of price() and compile() are about, before its layers
  /// are fused. The back end may work ahead on it for as long as the result lives.
  [[nodiscard]] virtual std::shared_ptr<void> prepare(const Plan&) { return nullptr; }

  virtual std::shared_ptr<const Program> compile(Plan plan) = 0;

  /// Whether compile() is so slow that other input sizes are better served by a Resizer.
  virtual bool has_resizers() const { return false; }

  /// For a program that this back end has compiled.
  virtual std::shared_ptr<const Resizer> make_resizer(const Program&, const SizeSamples&) const {
    return nullptr;
  }

  /// One for the same device that times nothing, and whose compile() takes few cores and loads the
  /// program. Only with has_resizers().
  virtual std::shared_ptr<Backend> in_background() const { return nullptr; }

  virtual Memory allocate(std::int64_t bytes) const = 0;

  /// The back end's own, which neither waits for the application's streams nor holds them up.
  virtual Stream stream() const { return nullptr; }

  /// Copies return when they are done, after the work queued on stream().
  virtual void upload(void* destination, std::span<const std::byte> source) const = 0;
  virtual void download(std::span<std::byte> destination, const void* source) const = 0;

  /// Calls `work` `repeats` times and returns the device's microseconds for each call.
  virtual std::vector<double> time(const std::function<void(Stream)>& work, int repeats) const = 0;
};

}  // namespace qfuse::plan
