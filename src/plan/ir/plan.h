#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "graph/ops.h"
#include "graph/origin.h"
#include "plan/ir/layer.h"
#include "qfuse/tensor.h"

namespace qfuse::plan {

struct Buffer {
  enum class Role : std::uint8_t {
    input,     ///< The caller's memory.
    output,    ///< The caller's memory.
    arena,     ///< Placed by plan_memory.
    constant,  ///< Holds `content`.
  };

  Role role = Role::arena;
  std::int64_t bytes = 0;  ///< At Plan::batch.
  Tensor content;
  /// Of a constant: it holds the same bytes once for each sample, so larger batches need more.
  bool is_per_sample = false;
};

/// An input or output of the model: dense, in ONNX's order.
struct Port {
  std::string name;
  DType type = DType::f32;
  Shape shape;  ///< At Plan::batch.
  BufferId buffer = 0;
};

/// How `check` computes a value that only a rewrite made, such as the codes of a part of a Concat.
struct Derivation {
  struct Input {
    std::string value;  ///< Empty for a constant.
    Shape shape;        ///< At Plan::batch.
    Tensor constant;
  };

  graph::Op op;
  std::vector<Input> inputs;
};

/// For each layer, the earlier ones that must have finished before it.
using Prerequisites = std::vector<std::vector<std::size_t>>;

/// Layers in an order in which they can run, over buffers that have no addresses yet.
struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Layer> layers;
  std::vector<Port> inputs;
  std::vector<Port> outputs;

  bool allows_branches = true;
  /// Empty unless the back end runs branches side by side. The arena then keeps them apart.
  Prerequisites prerequisites;

  /// By View::value, for values that the imported graph has only with their axes in another order.
  std::map<std::string, graph::Origin> origins;
  std::map<std::string, Derivation> derivations;  ///< By View::value too.

  /// The batch size that the plan was made, and is tuned, for.
  std::int64_t batch = 1;

  /// Whether it also runs other batch sizes. If so, every port's first dimension is `batch`, and
  /// every view's batch extent is a multiple of it, as where each token is a row. Those extents,
  /// and buffers that are not constant, grow in step with it.
  bool batch_is_dynamic = false;

  /// A larger batch than was timed runs in one row: its layers fill the GPU, and need much memory.
  const Prerequisites& prerequisites_at(std::int64_t run_batch) const {
    static const Prerequisites kNone;
    return run_batch <= batch ? prerequisites : kNone;
  }

  /// A view's batch extent when the plan runs at `run_batch`.
  std::int64_t rows(const View& view, std::int64_t run_batch) const {
    return batch_is_dynamic ? view.extent.batch / batch * run_batch : view.extent.batch;
  }

  /// What the kernels of `layer` then take for their number of samples.
  std::int64_t samples(const Layer& layer, std::int64_t run_batch) const {
    return rows(layer.input(), run_batch);
  }

  std::int64_t bytes(BufferId id, std::int64_t run_batch) const {
    const Buffer& buffer = buffers[id];
    const bool grows = batch_is_dynamic && buffer.role != Buffer::Role::constant;
    return grows ? buffer.bytes / batch * run_batch : buffer.bytes;
  }

  /// What a constant buffer holds, for batches up to `largest_batch`.
  Tensor content(BufferId id, std::int64_t largest_batch) const;
};

}  // namespace qfuse::plan
