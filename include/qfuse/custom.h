#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "qfuse/tensor.h"

// Operators of your own. All their tensors are dense and row-major, in the types of the model.

namespace qfuse {

using Attribute = std::variant<std::int64_t, float, std::string, std::vector<std::int64_t>,
                               std::vector<float>, std::vector<std::string>>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// One use of a custom operator in a model, at the shapes that an engine is built for.
struct CustomNode {
  struct Port {
    DType type = DType::f32;
    Shape shape;

    bool operator==(const Port&) const = default;
  };

  std::string name;
  Attributes attributes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;  ///< Empty while CustomOperator::output_shapes runs.
};

/// Where one run has a node's tensors.
struct CustomBuffers {
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
};

/// CUDA C++ that qfuse compiles with NVRTC, stores in the engine file, and runs in its CUDA graph.
struct CustomKernel {
  /// Defines `__device__ void run(...)`, which takes a pointer to each input and then to each
  /// output. Every thread calls it. It must include no headers.
  std::string source;
  std::int64_t blocks = 1;
  std::int64_t threads = 256;     ///< In each block.
  std::int64_t shared_bytes = 0;  ///< For an `extern __shared__` array.
};

/// Its functions may be called from several threads at once. What they throw reaches the caller.
struct CustomOperator {
  std::string domain;  ///< Not ONNX's own.
  std::string name;

  /// One for each output. An empty one stands for the type of the first input.
  std::vector<std::optional<DType>> output_types{std::nullopt};
  std::function<std::vector<Shape>(const CustomNode&)> output_shapes;

  /// For the CPU back end. Engine::check() and quantize() need it on any device.
  std::function<void(const CustomNode&, CustomBuffers)> run_on_cpu;

  // For the GPU, one of these two.

  std::function<CustomKernel(const CustomNode&)> kernel;
  /// Queues its work on `stream`, a cudaStream_t. An engine with such a node calls it in every run,
  /// and so launches its kernels one by one, without a CUDA graph.
  std::function<void(const CustomNode&, CustomBuffers, void* stream)> launch;
};

/// Makes it known to the whole process, for models and engine files that are loaded afterwards. It
/// replaces an earlier one of its name. Throws Error if it is incomplete, or qfuse has that
/// operator.
void register_operator(CustomOperator op);

/// Loads a shared library, and calls its `extern "C" void qfuse_register_operators()`.
void load_operators(const std::filesystem::path& library);

}  // namespace qfuse
