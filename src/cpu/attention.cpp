#include <algorithm>
#include <utility>

#include "core/math.h"
#include "cpu/epilogue.h"
#include "cpu/matrix.h"
#include "cpu/routine.h"

namespace qfuse::cpu {
namespace {

/// A unit of work is some tiles of one head's queries. The queries are the columns of both
/// products, so that the Softmax works on whole vectors, and its result is the next panel.
class Attention final : public Routine {
 public:
  Attention(const plan::Stage& stage, const Kernels& kernels)
      : stage_(stage),
        op_(*stage.as<plan::Attention>()),
        kernels_(kernels),
        epilogue_(stage, kernels),
        extent_(stage.outputs.front().extent),
        keys_(stage.operands[0].extent.spatial[1]),
        head_(stage.input.extent.spatial[2]) {}

  std::string_view family() const override { return "attention"; }

  std::int64_t scratch_bytes() const override {
    const std::int64_t floats =
        2 * kTileSize + (head_ + keys_ + 1) * kTileChannels + keys_ * (head_ + extent_.spatial[2]);
    return epilogue_.scratch_bytes() + floats * std::int64_t{sizeof(float)};
  }

  void run(const Frame& frame) const override {
    const std::int64_t depth = extent_.spatial[0];
    const std::int64_t queries = extent_.spatial[1];
    const std::int64_t heads = frame.samples * extent_.channels * depth;
    const std::int64_t unit_queries =
        round_up(ceil_div(queries, ceil_div(2 * frame.threads, heads)), kTileChannels);
    const std::int64_t units = ceil_div(queries, unit_queries);
    frame.work->share(heads * units, frame.threads, [&](std::int64_t unit) {
      const std::int64_t head = unit / units;
      const Buffers buffers = buffers_in(frame);
      plan::Axes at{
          head / depth / extent_.channels, head / depth % extent_.channels, {head % depth, 0, 0}};
      load(frame, matrix_at(stage_.operands[0], at), {keys_, head_}, buffers.keys, head_);
      load(frame, matrix_at(stage_.operands[1], at).transposed(), {extent_.spatial[2], keys_},
           buffers.values, keys_);
      const std::int64_t end = std::min((unit % units + 1) * unit_queries, queries);
      for (at.spatial[1] = unit % units * unit_queries; at.spatial[1] < end;
           at.spatial[1] += kTileChannels) {
        const std::int64_t count = std::min(kTileChannels, end - at.spatial[1]);
        weigh_keys(frame, at, count);
        add_values(frame, at, count);
      }
    });
  }

 private:
  /// Parts of the thread's scratch. The first five have a column for each query.
  struct Buffers {
    float* tile;
    float* result;
    float* sums;
    float* queries;
    float* weights;
    float* keys;    ///< A row for each key.
    float* values;  ///< A column for each key.
  };

  Buffers buffers_in(const Frame& frame) const {
    auto* next = reinterpret_cast<float*>(frame.scratch + epilogue_.scratch_bytes());
    const auto take = [&](std::int64_t floats) { return std::exchange(next, next + floats); };
    return {take(kTileSize),
            take(kTileSize),
            take(kTileChannels),
            take(head_ * kTileChannels),
            take(keys_ * kTileChannels),
            take(keys_ * head_),
            next};
  }

  void load(const Frame& frame, const Matrix& from, Tile size, float* out,
            std::int64_t pitch) const {
    load_matrix(kernels_, frame, from, size, buffers_in(frame).tile, out, pitch);
  }

  /// Leaves the terms of the Softmax in `weights`, and their sums in `sums`.
  void weigh_keys(const Frame& frame, plan::Axes at, std::int64_t queries) const {
    const Buffers buffers = buffers_in(frame);
    load(frame, matrix_at(stage_.input, at).transposed(), {head_, queries}, buffers.queries,
         kTileChannels);
    for (std::int64_t key = 0; key < keys_; key += kTileRows) {
      const Tile tile{std::min(kTileRows, keys_ - key), queries};
      float* scores = buffers.weights + key * kTileChannels;
      at.spatial[2] = key;
      if (op_.has_bias)
        load(frame, matrix_at(stage_.operands[2], at).transposed(), tile, scores, kTileChannels);
      else
        std::fill_n(scores, tile.rows * kTileChannels, 0);
      multiply_panel(kernels_, tile, buffers.keys + key * head_, head_, head_, buffers.queries,
                     buffers.result);
      kernels_.scaled_sum(tile, buffers.result, op_.scale, scores, scores);
    }
    kernels_.exponentiate_columns({keys_, queries}, buffers.weights, buffers.sums);
  }

  void add_values(const Frame& frame, const plan::Axes& at, std::int64_t queries) const {
    constexpr std::int64_t kRun = plan::MatrixProduct::kTermsInRun;
    const Buffers buffers = buffers_in(frame);
    const plan::Spatial& size = extent_.spatial;
    for (std::int64_t top = 0; top < size[2]; top += kTileRows) {
      const Tile tile{std::min(kTileRows, size[2] - top), queries};
      for (std::int64_t key = 0; key < keys_; key += kRun) {
        multiply_panel(kernels_, tile, buffers.values + top * keys_ + key, keys_,
                       std::min(kRun, keys_ - key), buffers.weights + key * kTileChannels,
                       key == 0 ? buffers.result : buffers.tile);
        if (key > 0) kernels_.scaled_sum(tile, buffers.tile, 1, buffers.result, buffers.result);
      }
      kernels_.divide(tile, buffers.result, buffers.sums, buffers.result);

      // The epilogue's tiles have a row for each number of a query, and one channel.
      float* source = TileEpilogue::source(frame);
      for (std::int64_t query = 0; query < queries; ++query) {
        const bool is_cleared = op_.zeroes_nan_rows && !(buffers.sums[query] > 0);
        for (std::int64_t row = 0; row < tile.rows; ++row)
          source[row * kTileChannels] =
              is_cleared ? 0 : buffers.result[row * kTileChannels + query];
        const std::int64_t line = (at.batch * size[0] + at.spatial[0]) * size[1] + at.spatial[1];
        epilogue_.run(frame, {(line + query) * size[2] + top, at.channels}, {tile.rows, 1});
      }
    }
  }

  const plan::Stage& stage_;
  const plan::Attention& op_;
  const Kernels& kernels_;
  TileEpilogue epilogue_;
  plan::Axes extent_;
  std::int64_t keys_;
  std::int64_t head_;  ///< The numbers of a query.
};

}  // namespace

std::unique_ptr<const Routine> make_attention(const plan::Stage& stage, const Kernels& kernels) {
  return std::make_unique<Attention>(stage, kernels);
}

}  // namespace qfuse::cpu
