#include <algorithm>
#include <utility>

#include "cpu/epilogue.h"
#include "cpu/matrix.h"
#include "cpu/routine.h"

namespace qfuse::cpu {
namespace {

/// A unit of work is one head. Its state is v' k, with the sum of the keys as a last row.
class LinearAttention final : public Routine {
 public:
  LinearAttention(const plan::Stage& stage, const Kernels& kernels)
      : stage_(stage),
        op_(*stage.as<plan::LinearAttention>()),
        kernels_(kernels),
        epilogue_(stage, kernels),
        extent_(stage.outputs.front().extent),
        head_(stage.input.extent.spatial[2]),
        rows_(extent_.spatial[2] + 1) {}

  std::string_view family() const override { return "linear_attention"; }

  std::int64_t scratch_bytes() const override {
    const std::int64_t floats = kTileSize + (kTileChannels + 3 * rows_) * kTileChannels;
    return epilogue_.scratch_bytes() + floats * std::int64_t{sizeof(float)};
  }

  void run(const Frame& frame) const override {
    const std::int64_t depth = extent_.spatial[0];
    frame.work->share(frame.samples * extent_.channels * depth, frame.threads,
                      [&](std::int64_t head) {
                        const plan::Axes at{head / depth / extent_.channels,
                                            head / depth % extent_.channels,
                                            {head % depth, 0, 0}};
                        sum_state(frame, at);
                        answer_queries(frame, at);
                      });
  }

 private:
  /// Parts of the thread's scratch, all with rows of kTileChannels.
  struct Buffers {
    float* tile;
    float* panel;  ///< Keys as rows, or queries as columns.
    float* values;
    float* product;
    float* state;
  };

  Buffers buffers_in(const Frame& frame) const {
    auto* next = reinterpret_cast<float*>(frame.scratch + epilogue_.scratch_bytes());
    const auto take = [&](std::int64_t rows) {
      return std::exchange(next, next + rows * kTileChannels);
    };
    return {take(kTileRows), take(kTileChannels), take(rows_), take(rows_), next};
  }

  void load_panel(const Frame& frame, const Matrix& from, Tile size) const {
    const Buffers buffers = buffers_in(frame);
    load_matrix(kernels_, frame, from, size, buffers.tile, buffers.panel, kTileChannels);
    if (op_.rectifies)
      kernels_.activate(size, buffers.panel, plan::Activation::relu, buffers.panel);
  }

  /// Leaves `left` times the panel in `product`.
  void multiply(const Buffers& buffers, const float* left, std::int64_t terms,
                std::int64_t columns) const {
    for (std::int64_t top = 0; top < rows_; top += kTileRows)
      multiply_panel(kernels_, {std::min(kTileRows, rows_ - top), columns},
                     left + top * kTileChannels, kTileChannels, terms, buffers.panel,
                     buffers.product + top * kTileChannels);
  }

  void sum_state(const Frame& frame, plan::Axes at) const {
    const Buffers buffers = buffers_in(frame);
    const std::int64_t keys = stage_.operands[0].extent.spatial[1];
    std::fill_n(buffers.state, rows_ * kTileChannels, 0);
    for (std::int64_t& key = at.spatial[1]; key < keys; key += kTileChannels) {
      const std::int64_t count = std::min(kTileChannels, keys - key);
      load_panel(frame, matrix_at(stage_.operands[0], at), {count, head_});
      load_matrix(kernels_, frame, matrix_at(stage_.operands[1], at).transposed(),
                  {rows_ - 1, count}, buffers.tile, buffers.values, kTileChannels);
      std::fill_n(buffers.values + (rows_ - 1) * kTileChannels, count, 1);
      multiply(buffers, buffers.values, count, head_);
      kernels_.scaled_sum({rows_, head_}, buffers.product, 1, buffers.state, buffers.state);
    }
  }

  void answer_queries(const Frame& frame, plan::Axes at) const {
    const Buffers buffers = buffers_in(frame);
    const plan::Spatial& size = extent_.spatial;
    const float* sums = buffers.product + size[2] * kTileChannels;
    float* source = TileEpilogue::source(frame);
    for (std::int64_t& first = at.spatial[1]; first < size[1]; first += kTileChannels) {
      const std::int64_t count = std::min(kTileChannels, size[1] - first);
      load_panel(frame, matrix_at(stage_.input, at).transposed(), {head_, count});
      multiply(buffers, buffers.state, head_, count);
      // The epilogue's tiles have a row for each number of a query, and one channel.
      const std::int64_t line = (at.batch * size[0] + at.spatial[0]) * size[1] + first;
      for (std::int64_t query = 0; query < count; ++query)
        for (std::int64_t top = 0; top < size[2]; top += kTileRows) {
          const std::int64_t rows = std::min(kTileRows, size[2] - top);
          for (std::int64_t row = 0; row < rows; ++row)
            source[row * kTileChannels] =
                buffers.product[(top + row) * kTileChannels + query] / (sums[query] + op_.epsilon);
          epilogue_.run(frame, {(line + query) * size[2] + top, at.channels}, {rows, 1});
        }
    }
  }

  const plan::Stage& stage_;
  const plan::LinearAttention& op_;
  const Kernels& kernels_;
  TileEpilogue epilogue_;
  plan::Axes extent_;
  std::int64_t head_;  ///< The numbers of a query.
  std::int64_t rows_;  ///< Of the state.
};

}  // namespace

std::unique_ptr<const Routine> make_linear_attention(const plan::Stage& stage,
                                                     const Kernels& kernels) {
  return std::make_unique<LinearAttention>(stage, kernels);
}

}  // namespace qfuse::cpu
