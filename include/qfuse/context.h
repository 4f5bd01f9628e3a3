#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "qfuse/layout.h"
#include "qfuse/model.h"

namespace qfuse {

using NamedShapes = std::map<std::string, Shape>;

/// The address of every bound input and output is a multiple of this.
constexpr std::size_t kBindingAlignment = 16;

/// The working memory for one run at a time. Runs of one context must not overlap: to run on
/// several threads or streams at once, create a context for each.
class ExecutionContext {
 public:
  ExecutionContext(ExecutionContext&& other) noexcept;
  ExecutionContext& operator=(ExecutionContext&& other) noexcept;
  ~ExecutionContext();

  /// Says where later calls of enqueue() find a tensor: in device memory of the primary CUDA
  /// context, or in host memory for the CPU. An output must not overlap another tensor.
  void bind_input(std::string_view name, const void* data);
  void bind_output(std::string_view name, void* data);

  /// The batch size of later calls of enqueue(); at first Engine::batch(). One that is larger than
  /// any before makes the working memory grow, here and not in enqueue().
  void set_batch(std::int64_t batch);

  /// The shapes of the input arrays of later calls of enqueue(), with their batch size. A new size
  /// is prepared as in Engine::resized(). The bindings stay.
  void set_shapes(const NamedShapes& shapes);

  /// What enqueue() reads and writes, at the present shapes and batch size.
  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;

  /// Runs on `stream`, a cudaStream_t, and returns once the work is queued. The CPU ignores the
  /// stream and returns once the work is done. On a GPU it throws, and queues nothing, if an
  /// earlier run has found a fault that synchronize() has not reported.
  void enqueue(void* stream = nullptr);

  /// Waits for this context's runs, and for no other work. Throws Error, with the layer, if one met
  /// an index beyond its axis, divided an integer by zero, exceeded a bound of the build, or
  /// overflowed FP16 where the model has FP32. That run's outputs are wrong, and the context stays
  /// usable.
  void synchronize();

  /// The shape of an output after the last enqueue(). If that depends on the data, it first calls
  /// synchronize(). The elements are a dense array of this shape, at the start of the bound memory.
  Shape output_shape(std::string_view name);

  /// Copies `inputs` to the device, runs at their shapes, and returns the outputs under their real
  /// shapes. It neither uses nor changes the bindings, and throws as synchronize() does. float64
  /// serves any input of floats.
  NamedTensors run(const NamedTensors& inputs);

  struct State;

 private:
  friend class Engine;
  explicit ExecutionContext(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace qfuse
