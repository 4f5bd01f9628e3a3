#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cuda/device/fragments/projection.h"

namespace qfuse::cuda {

/// The convolutions of an inverted residual's layer.
struct BlockStages {
  explicit BlockStages(const plan::Layer& layer)
      : widening(geometry_of(layer.head())),
        depthwise(geometry_of(layer.stages[1])),
        window(depthwise.window),
        projects(layer.stages.size() == 3 && layer.stages.back().as<plan::Convolution>()),
        gathers_sums(layer.stages.size() == 3 && !projects) {
    const std::vector<plan::View>& outputs = layer.stages[1].outputs;
    staged_output = std::ranges::max_element(outputs, {}, &plan::View::is_stored) - outputs.begin();
    staged_bytes = size_of(outputs[staged_output].type);
  }

  /// Of 32 bytes, through an input pixel.
  std::int64_t steps() const;
  /// Words for each channel and row of taps.
  std::int64_t row_weights() const;

  const plan::Convolution& widening;
  const plan::Convolution& depthwise;
  const plan::Window& window;
  bool projects;
  bool gathers_sums;
  /// Of the depthwise convolution's outputs, the one that passes through shared memory.
  std::int64_t staged_output = 0;
  std::int64_t staged_bytes = 0;  ///< Of one element.
};

/// The settings of inverted_residual.cuh.
struct BlockShape {
  std::int64_t columns = 0;       ///< Input pixels across a lane's strip.
  std::int64_t samples = 1;       ///< That share a quad's four strips.
  std::int64_t halo_columns = 0;  ///< Outputs that the strips have before the tile.
  std::int64_t tile_width = 0;
  std::int64_t tile_height = 0;
  std::int64_t chunk_rows = 0;
  std::int64_t chunks = 0;
  std::int64_t stages = 0;
  std::int64_t warps = 0;
  bool uses_wgmma = false;
  bool unrolls = false;
  std::optional<Projection> projection;
  std::int64_t shared_bytes = 0;
  std::int64_t blocks_per_sm = 0;
  double microseconds = 0;

  std::string name() const;
  std::int64_t input_slots() const { return 4 * columns * chunk_rows; }
  /// Of one sample.
  std::int64_t tiles(const plan::Window& window) const;
  /// Blocks for each tile.
  std::int64_t slices(const BlockStages& stages) const;
};

/// For each way to share out the channels and the columns, the cost model's favourite.
std::vector<BlockShape> search_block_shapes(const plan::Layer& layer, const Target& target);

}  // namespace qfuse::cuda
