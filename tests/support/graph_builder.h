#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/interpreter.h"

namespace qfuse::test {

struct Seed {
  std::uint32_t value;
};

struct ConvOptions {
  std::int64_t filters = 1;
  std::vector<std::int64_t> kernel;
  std::vector<std::int64_t> strides;
  std::vector<std::int64_t> dilations;
  std::vector<std::int64_t> pads;
  std::int64_t groups = 1;
  bool bias = true;
  bool quantize_weights = false;  ///< Behind the i8 nodes NAME_wq and NAME_wdq, scaled per filter.
};

struct GemmOptions {
  std::int64_t filters = 1;
  bool bias = true;
  bool quantize_weights = false;
};

struct CodeOptions {
  float scale = 0.037F;
  std::int32_t zero_point = 0;
  DType type = DType::i8;
};

/// Builds small graphs with seeded random weights that keep activations near unit size.
/// A node and its result have the same name.
class GraphBuilder {
 public:
  using ValueId = graph::ValueId;

  explicit GraphBuilder(Seed seed);

  ValueId input(const std::string& name, DType type, const Shape& shape);
  /// Declares the first extent as the symbol "N"; finish() binds it as in `shape`.
  ValueId batched_input(const std::string& name, DType type, const Shape& shape);

  ValueId constant(Tensor tensor);
  ValueId integers(const std::vector<std::int64_t>& values);
  /// A constant, uniform in [low, high].
  ValueId random(DType type, const Shape& shape, float low = -1, float high = 1);

  ValueId node(const std::string& name, graph::Op op, std::vector<ValueId> inputs);

  ValueId conv(const std::string& name, ValueId x, const ConvOptions& options);
  /// As exporters write a linear layer: weights [filters, K], transposed.
  ValueId gemm(const std::string& name, ValueId x, const GemmOptions& options);
  /// Some of its gammas are negative.
  ValueId batch_norm(const std::string& name, ValueId x);
  ValueId relu(const std::string& name, ValueId x);
  ValueId add(const std::string& name, ValueId a, ValueId b);
  ValueId max_pool(const std::string& name, ValueId x, graph::WindowAttributes window);
  ValueId concat(const std::string& name, std::vector<ValueId> parts, std::int64_t axis = 1);
  ValueId slice(const std::string& name, ValueId x, std::int64_t axis, std::int64_t start,
                std::int64_t end, std::int64_t step = 1);
  /// `pads` are those before each axis, then those after each.
  ValueId pad(const std::string& name, ValueId x, const std::vector<std::int64_t>& pads,
              graph::Pad::Mode mode = graph::Pad::Mode::constant, float value = 0);
  /// One scale for each axis.
  ValueId resize(const std::string& name, ValueId x, const std::vector<float>& scales,
                 graph::Resize op = {});
  ValueId quantize(const std::string& name, ValueId x, const CodeOptions& options = {});
  ValueId dequantize(const std::string& name, ValueId codes, const CodeOptions& options = {});
  /// The nodes NAME_q and NAME_dq.
  ValueId qdq(const std::string& name, ValueId x, const CodeOptions& options = {});

  const Shape& shape(ValueId value) const { return shaped_.shape(value); }

  /// The graph with shapes.
  graph::Graph finish(const std::vector<ValueId>& outputs) const;
  /// The graph as the importer would give it, without shapes.
  graph::Graph finish_unbound(const std::vector<ValueId>& outputs) const;

 private:
  ValueId add_input(const std::string& name, DType type, const Shape& shape,
                    const graph::DeclaredShape& declared);
  ValueId weights(const std::string& name, DType type, const Shape& shape, bool quantized);
  std::vector<ValueId> with_parameters(ValueId x, DType scale_type, const CodeOptions& options);

  graph::Graph graph_;
  graph::Graph shaped_;  ///< The same graph, with shapes.
  std::vector<Shape> input_shapes_;
  std::uint32_t next_seed_;
};

/// Uniform in [low, high]; integers are rounded.
Tensor random_tensor(DType type, const Shape& shape, Seed seed, float low = -1, float high = 1);

/// For a graph with shapes: floats in [-2, 2], codes over their whole range.
graph::Tensors random_inputs(const graph::Graph& graph, Seed seed);

/// A tensor of `values`, converted to `type`.
Tensor tensor_of(DType type, const Shape& shape, const std::vector<float>& values);

/// The operator types in order, as "Conv Relu QuantizeLinear".
std::string op_sequence(const graph::Graph& graph);

}  // namespace qfuse::test
