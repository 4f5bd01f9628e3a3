#include "cuda/families/planar/tile.h"

#include <algorithm>

#include "core/elements.h"
#include "core/format.h"
#include "core/math.h"
#include "cuda/device/convolution_stages.h"
#include "cuda/device/cost.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kSpareRegisters = 34;
constexpr std::int64_t kMostUnrolledProducts = 2048;

/// The inputs under `outputs` adjacent windows.
std::int64_t span(const plan::Window& window, int axis, std::int64_t outputs) {
  return (outputs - 1) * window.stride[axis] + (window.kernel[axis] - 1) * window.dilation[axis] +
         1;
}

/// Of those under a thread's rows, the input rows that some tap reads.
std::int64_t rows_read(const plan::Window& window, const PlanarTile& tile) {
  return std::min(span(window, 1, tile.rows), tile.rows * window.kernel[1]);
}

std::int64_t registers_for(const plan::Layer& layer, const PlanarTile& tile) {
  const plan::Window& window = geometry_of(layer).window;
  const std::int64_t live_planes = ceil_div(span(window, 0, 1), window.stride[0]);
  const std::int64_t passing =
      std::max(rows_read(window, tile), tile.rows * std::ssize(layer.operands()));
  return round_up(live_planes * tile.sweeps * tile.rows + passing + kSpareRegisters, 8);
}

}  // namespace

std::string PlanarTile::name() const {
  return formatted("{}x{}x{} rows={} sweeps={} ahead={}", depth, size()[1], size()[2], rows, sweeps,
                   planes_ahead);
}

PlanarLayout::PlanarLayout(const plan::Layer& layer, const Target& target, const PlanarTile& tile) {
  const auto& conv = geometry_of(layer);
  const plan::Window& window = conv.window;
  blocks_per_sample = conv.filters();
  for (int axis = 0; axis < 3; ++axis) {
    input[axis] = span(window, axis, tile.size()[axis]);
    blocks_per_sample *= ceil_div(window.output[axis], tile.size()[axis]);
  }
  thread_input_rows = span(window, 1, tile.rows);

  const std::int64_t element = size_of(layer.input().type);
  row_pieces = ceil_div(std::min(input[2], window.input[2]) * element + 16 - element, 16);
  pitch = 16 * row_pieces + layer.input().stride.spatial[1] * element % 16;
  stages = std::min(tile.planes_ahead + 1, input[0]);
  const std::int64_t taps = plan::volume(window.kernel);
  shared_bytes = stages * (input[1] * pitch + 32) + (thread_input_rows - 1) * pitch + 32 +
                 4 * round_up(taps, 4);

  // Each of the four schedulers has registers for 512 in all its warps' lanes, and up to 8 warps.
  const std::int64_t registers = registers_for(layer, tile);
  if (registers > 255 || taps * tile.rows * tile.sweeps > kMostUnrolledProducts) return;
  const std::int64_t warps = 4 * std::min<std::int64_t>(512 / registers, 8);
  blocks_per_sm = std::min<std::int64_t>(warps / ceil_div(tile.threads(), 32), 16);
  while (blocks_per_sm > 0 && shared_bytes > target.shared_bytes_per_block(blocks_per_sm))
    --blocks_per_sm;
}

double estimate_us(const plan::Layer& layer, const Target& target, const PlanarTile& tile) {
  const auto& conv = geometry_of(layer);
  const plan::Window& window = conv.window;
  const PlanarLayout layout(layer, target, tile);

  // Instructions of one thread.
  constexpr std::int64_t kQuantizingRead = 16;
  constexpr std::int64_t kCodeRead = 4;
  constexpr std::int64_t kFloatRead = 2;
  constexpr std::int64_t kPieceCopy = 16;
  constexpr std::int64_t kPlaneLoop = 40;
  constexpr std::int64_t kStore = 3;
  constexpr std::int64_t kSetup = 120;
  const bool quantizes = is_quantized(conv.operand_type) && !is_quantized(layer.input().type);
  const std::int64_t per_read = quantizes                          ? kQuantizingRead
                                : is_quantized(layer.input().type) ? kCodeRead
                                                                   : kFloatRead;
  const std::int64_t products = plan::volume(window.kernel) * tile.rows / window.stride[0];
  const std::int64_t per_plane =
      tile.sweeps * (products + window.kernel[2] * (rows_read(window, tile) * per_read + 2)) +
      kPieceCopy * ceil_div(layout.input[1] * layout.row_pieces, tile.threads()) + kPlaneLoop;
  const std::int64_t per_output = kStore + std::ssize(branches_of(layer).front().epilogue.steps);
  const std::int64_t planes = std::min(layout.input[0], window.input[0]);
  const double instructions =
      real(planes * per_plane + tile.depth * tile.sweeps * tile.rows * per_output + kSetup);

  const std::int64_t sm_blocks =
      ceil_div(layer.input().extent.batch * layout.blocks_per_sample, target.multiprocessors);
  const double issuing =
      real(sm_blocks * ceil_div(tile.threads(), 32)) * instructions / cost::kSchedulers;
  const double lone_block =
      cost::kLoadCycles +
      std::max(2 * instructions, cost::kLoadCycles * real(planes - 1) / real(tile.planes_ahead));
  const double waiting = real(ceil_div(sm_blocks, layout.blocks_per_sm)) * lone_block;
  return cost::microseconds(layer, cost::overlapped(issuing, waiting));
}

}  // namespace qfuse::cuda
