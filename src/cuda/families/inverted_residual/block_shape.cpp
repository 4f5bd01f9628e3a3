#include "cuda/families/inverted_residual/block_shape.h"

#include <algorithm>
#include <set>

#include "core/elements.h"
#include "core/math.h"
#include "cuda/device/cost.h"
#include "cuda/device/hopper/wgmma.h"
#include "cuda/device/sweep/sweep.h"
#include "cuda/jit/epilogue_code.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kMostWarps = 16;
constexpr std::int64_t kMostSlots = 128;
constexpr std::int64_t kMostRingStages = 4;
/// Of one thread. Longer code takes too long to fetch, and to compile.
constexpr double kMostUnrolledInstructions = 2600;

class BlockSearch {
 public:
  BlockSearch(const plan::Layer& layer, const Target& target)
      : layer_(layer),
        target_(target),
        stages_(layer),
        window_(stages_.window),
        has_codes_(is_integer_code(stages_.depthwise.operand_type)),
        tables_(count_tables(layer.head().epilogue) + count_tables(layer.stages[1].epilogue)),
        wide_instructions_(cost::instructions(layer.head().epilogue)),
        narrow_instructions_(cost::instructions(layer.stages[1].epilogue)) {}

  std::vector<BlockShape> run() const {
    std::vector<BlockShape> found;
    for (const BlockShape& strips : all_strips())
      for (BlockShape shape : all_warps(strips)) {
        // The model ranks heights poorly, so a tall and a short tile each get a place.
        std::array<std::optional<BlockShape>, 2> best;
        for (const std::int64_t height :
             even_parts(window_.output[1], {4, 6, 8, 12, 16, 24, 32, 64}))
          for (const std::int64_t slots : {64, 128}) {
            shape.tile_height = height;
            shape.chunk_rows = round_up(slots / 4 / shape.columns, window_.stride[1]);
            std::optional<BlockShape>& rival = best.at(height > 8 ? 1 : 0);
            if (complete(shape) && (!rival || shape.microseconds < rival->microseconds))
              rival = shape;
          }
        for (const std::optional<BlockShape>& each : best)
          if (each) found.push_back(*each);
      }
    return found;
  }

 private:
  /// A lane reaches only into the strips of its two neighbours.
  std::vector<BlockShape> all_strips() const {
    const std::int64_t stride = window_.stride[2];
    const std::int64_t before = window_.pad_before[2];
    const std::int64_t span = std::max(window_.input[2], window_.output[2] * stride);
    std::vector<BlockShape> found;
    for (const std::int64_t columns : {4, 8, 12, 16}) {
      if (before > columns || window_.kernel[2] - stride - before > columns) continue;
      BlockShape shape{.columns = columns, .tile_width = window_.output[2]};
      if (span > 4 * columns) {
        shape.halo_columns = std::max<std::int64_t>(ceil_div(before, stride), 0);
        const std::int64_t last = (4 * columns + before - window_.kernel[2]) / stride;
        const std::int64_t most = std::min(last + 1, 4 * columns / stride) - shape.halo_columns;
        shape.tile_width = *even_parts(window_.output[2], {most}).begin();
        // Strips that end before the input does must not pass for its padding.
        if (shape.halo_columns > 0 || shape.tile_width < window_.output[2]) found.push_back(shape);
        continue;
      }
      while (shape.samples < std::min<std::int64_t>(4, layer_.input().extent.batch) &&
             2 * shape.samples * span <= 4 * columns)
        shape.samples *= 2;
      if (found.empty() || found.back().tile_width < shape.tile_width ||
          found.back().halo_columns > 0 || found.back().samples < shape.samples)
        found.push_back(shape);
    }
    return found;
  }

  std::vector<BlockShape> all_warps(BlockShape shape) const {
    const std::int64_t all = ceil_div(stages_.depthwise.filters(), 16);
    // Wider tiles of filters would leave most warps without a task.
    if (stages_.projects)
      shape.projection.emplace(
          layer_.stages.back(), target_,
          std::min<std::int64_t>(projection_widths(layer_.stages.back()).back(), 32));
    std::vector<BlockShape> found;
    for (const bool uses_wgmma : {false, true}) {
      if (uses_wgmma && !target_.has_wgmma()) continue;
      shape.uses_wgmma = uses_wgmma;
      const std::int64_t team = uses_wgmma ? 4 : 1;
      const std::set<std::int64_t> teams =
          stages_.projects ? std::set{ceil_div(all, team)}
                           : even_parts(ceil_div(all, team), {4 / team, 8 / team, 12 / team});
      for (const std::int64_t count : teams) {
        shape.warps = count * team;
        if (shape.warps <= kMostWarps) found.push_back(shape);
      }
    }
    return found;
  }

  std::int64_t output_slots(const BlockShape& shape) const {
    return shape.input_slots() / (window_.stride[1] * window_.stride[2]);
  }

  std::int64_t registers(const BlockShape& shape) const {
    constexpr std::int64_t kOtherRegisters = 28;
    const std::int64_t outputs = shape.columns / window_.stride[2];
    const std::int64_t open_rows = ceil_div(window_.kernel[1], window_.stride[1]);
    const std::int64_t row = has_codes_ ? shape.columns : shape.columns + window_.kernel[2];
    const std::int64_t projecting = !shape.projection ? 0 : shape.projection->tile_filters * 3 / 4;
    const std::int64_t sums = shape.input_slots() / 2;
    return 4 * stages_.steps() + 2 * (window_.kernel[1] * stages_.row_weights() + tables_) +
           2 * open_rows * outputs + kOtherRegisters + std::max(sums + row, projecting);
  }

  /// Of one thread, for one chunk.
  double instructions(const BlockShape& shape) const {
    constexpr double kChunkInstructions = 70;
    constexpr double kInputInstructions = 1.5;   // Beside its epilogue: a mask and a shuffle.
    constexpr double kOutputInstructions = 1.5;  // To stage and store it.
    constexpr double kDp4aSlots = 1.5;
    const double taps = real(window_.kernel[1] * stages_.row_weights());
    return real(shape.input_slots() / 2) * (wide_instructions_ + kInputInstructions) +
           real(output_slots(shape) / 2) * (narrow_instructions_ + kOutputInstructions +
                                            (has_codes_ ? kDp4aSlots * taps : taps)) +
           (shape.uses_wgmma ? 0 : real(stages_.steps() * shape.input_slots() * 3 / 16)) +
           kChunkInstructions;
  }

  /// Fills in what follows from the settings, and says whether they fit.
  bool complete(BlockShape& shape) const {
    const bool is_whole = shape.tile_height == window_.output[1];
    // Such a tile starts after its padding, and would miss the windows that end there.
    if (is_whole && window_.pad_before[1] >= window_.kernel[1]) return false;
    shape.chunks = ceil_div(
        inputs_under(window_, 1, shape.tile_height) - (is_whole ? window_.pad_before[1] : 0),
        shape.chunk_rows);
    const std::int64_t loaded =
        is_whole ? std::min(shape.chunks, ceil_div(window_.input[1], shape.chunk_rows))
                 : shape.chunks;
    shape.stages = std::clamp<std::int64_t>(loaded, 2, kMostRingStages);
    shape.unrolls = is_whole && real(loaded) * instructions(shape) <= kMostUnrolledInstructions;
    const std::int64_t result_pitch = round_up(16 * shape.warps * stages_.staged_bytes, 32) + 16;
    shape.shared_bytes =
        std::min(shape.stages, loaded) * 32 * stages_.steps() * (shape.input_slots() + 1) +
        std::min<std::int64_t>(shape.chunks, 2) * round_up(output_slots(shape), 16) * result_pitch +
        (shape.projection ? shape.projection->constant_bytes() : 16);
    const std::int64_t blocks = ceil_div(layer_.input().extent.batch, shape.samples) *
                                shape.tiles(window_) * shape.slices(stages_);
    shape.blocks_per_sm =
        resident_blocks(target_, 32 * shape.warps, registers(shape), shape.shared_bytes, blocks);
    if (shape.input_slots() > kMostSlots || shape.chunks < 1 || shape.blocks_per_sm == 0 ||
        (stages_.gathers_sums && shape.tiles(window_) > layer_.last_output().extent.spatial[2]))
      return false;
    shape.microseconds =
        cost::microseconds(layer_, cycles(shape, shape.unrolls ? loaded : shape.chunks,
                                          ceil_div(blocks, target_.multiprocessors)));
    return true;
  }

  /// Of a multiprocessor that gets `sm_blocks` blocks.
  double cycles(const BlockShape& shape, std::int64_t chunks, std::int64_t sm_blocks) const {
    constexpr double kMatrixCycles = 2;  // Of a multiprocessor, bound by its shared memory.
    constexpr double kExposedStartCycles = 2000;
    constexpr double kBarrierCycles = 100;
    constexpr double kSetupInstructions = 150;
    constexpr double kLoneWarpStall = 1.6;
    // Of one block, for one chunk.
    const double products = real(stages_.steps() * shape.warps) *
                            (shape.uses_wgmma ? wgmma_cycles(shape.input_slots()) / 4
                                              : kMatrixCycles * real(shape.input_slots() / 8));
    const double loading =
        real(32 * stages_.steps() * shape.input_slots()) / cost::kLoadedBytesPerCycle;
    double issue = instructions(shape);
    double latency = kBarrierCycles + kLoneWarpStall * issue + products / 2;
    if (shape.projection) {
      const std::int64_t tasks = ceil_div(output_slots(shape), 16) * shape.projection->block_tiles;
      issue += real(tasks) / real(shape.warps) *
               shape.projection->task_instructions(layer_.stages.back()) / 2;
      latency += real(ceil_div(tasks, shape.warps)) *
                 shape.projection->task_cycles(layer_.stages.back()) / 2;
    }
    const double issuing = cost::kEpilogueStretch *
                           real(ceil_div(sm_blocks * shape.warps, cost::kSchedulers)) *
                           (real(chunks) * issue + kSetupInstructions);
    const double busy =
        cost::overlapped(issuing, real(sm_blocks * chunks) * std::max(products, loading), 0.4);
    // Blocks are too large to start beside the kernel before, so nothing hides their first loads.
    const double filling =
        real(32 * stages_.steps() *
             (16 * shape.warps + std::min(shape.stages, chunks) * shape.input_slots())) /
        cost::kLoadedBytesPerCycle;
    const double lone = cost::kLoadCycles + real(chunks) * latency;
    return kExposedStartCycles + real(sm_blocks) * filling +
           cost::overlapped(busy, real(ceil_div(sm_blocks, shape.blocks_per_sm)) * lone, 0.3);
  }

  const plan::Layer& layer_;
  const Target& target_;
  BlockStages stages_;
  const plan::Window& window_;
  bool has_codes_;
  std::int64_t tables_;
  double wide_instructions_;
  double narrow_instructions_;
};

}  // namespace

std::int64_t BlockStages::steps() const {
  return ceil_div(widening.channels_per_group() * size_of(widening.operand_type), 32);
}

std::int64_t BlockStages::row_weights() const {
  return ceil_div(window.kernel[2], is_integer_code(depthwise.operand_type) ? 4 : 1);
}

std::string BlockShape::name() const {
  return formatted("{}x{}x{}x{} chunk={}x{}{}", samples, tile_height, tile_width, 16 * warps,
                   chunk_rows, columns, uses_wgmma ? " wgmma" : "");
}

std::int64_t BlockShape::tiles(const plan::Window& window) const {
  return ceil_div(window.output[1], tile_height) * ceil_div(window.output[2], tile_width);
}

std::int64_t BlockShape::slices(const BlockStages& stages) const {
  return ceil_div(stages.depthwise.filters(), 16 * warps);
}

std::vector<BlockShape> search_block_shapes(const plan::Layer& layer, const Target& target) {
  return BlockSearch(layer, target).run();
}

}  // namespace qfuse::cuda
