#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "qfuse/tensor.h"

namespace qfuse {

using NamedTensors = std::map<std::string, Tensor>;

/// An input or output as the model declares it.
struct PortInfo {
  std::string name;
  DType type = DType::f32;
  /// For people, with its symbols: "Nx3x224x224". Engine::inputs() has the numbers.
  std::string shape;
  /// The same, with -1 for each that is not fixed. Empty if the model declares no shape.
  Shape extents;
};

/// A network that is not yet bound to a device or to input shapes. Copies share it.
class Model {
 public:
  /// Reads an ONNX file or an engine file. The content tells which, not the name.
  static Model load(const std::filesystem::path& path);

  /// The same for the content of such a file. An ONNX model must hold its weights.
  static Model from_bytes(std::string bytes);

  std::vector<PortInfo> inputs() const;
  std::vector<PortInfo> outputs() const;

  bool is_engine_file() const;

  /// Whether it has Q/DQ nodes.
  bool is_quantized() const;

  /// Of its ONNX nodes, in an order in which they can run.
  std::vector<std::string> node_names() const;

  /// The same network, with these of its inner tensors as further outputs. Their layers then store
  /// them, so fewer nodes fuse. Throws Error for a name that is no tensor's.
  Model with_outputs(const std::vector<std::string>& tensors) const;

  /// The files beside an ONNX file that hold its weights.
  std::vector<std::filesystem::path> data_files() const;

  /// Those, the model's own file, and any that it was calibrated on: no result may replace them.
  std::vector<std::filesystem::path> input_files() const;

  // For the library itself.
  struct State;
  explicit Model(std::shared_ptr<const State> state);
  const State& state() const { return *state_; }

 private:
  friend class Engine;

  std::shared_ptr<const State> state_;
};

}  // namespace qfuse
