#include "cuda/families/few_pixels/layout.h"

#include <algorithm>
#include <tuple>

#include "core/math.h"
#include "cuda/device/convolution_stages.h"
#include "cuda/device/cost.h"
#include "cuda/jit/epilogue_code.h"
#include "plan/ir/overlap.h"

namespace qfuse::cuda::few_pixels {
namespace {

constexpr std::int64_t kMostSumRegisters = 64;

/// An odd multiple of 16, so that the eight rows of a matrix lie in different banks.
std::int64_t pitch_for(std::int64_t bytes) { return round_up(bytes, 32) + 16; }

/// The patch that covers a plane in the fewest tiles, and then loads the fewest pixels.
void choose_tile(const plan::Window& window, Layout& layout) {
  layout.tile = layout.loaded = {1, 1, layout.pixels};
  if (plan::volume(window.kernel) == 1) return;
  std::optional<std::tuple<std::int64_t, std::int64_t>> best;
  for (std::int64_t height = 1; height <= layout.pixels; ++height) {
    plan::Spatial tile{1, height, layout.pixels / height};
    plan::Spatial loaded{1, 1, 1};
    std::int64_t tiles = 1;
    for (const int axis : {1, 2}) {
      const std::int64_t parts = ceil_div(window.output[axis], tile[axis]);
      tiles *= parts;
      tile[axis] = ceil_div(window.output[axis], parts);
      loaded[axis] = (tile[axis] - 1) * window.stride[axis] +
                     (window.kernel[axis] - 1) * window.dilation[axis] + 1;
    }
    if (const std::tuple rank(tiles, plan::volume(loaded)); !best || rank < *best) {
      best = rank;
      layout.tile = tile;
      layout.loaded = loaded;
    }
  }
}

/// From the first product to the last sum that is read back.
double product_cycles(const Product& product, std::int64_t pixels) {
  constexpr double kCyclesPerMatrixProduct = 1.5;
  constexpr double kCyclesOfAStep = 20;  // Each waits for the sums of the one before.
  const std::int64_t operands = kWarps * product.warp_steps * pixels / 8;
  const double multiplying =
      std::max({real(operands * product.warp_tiles) * kCyclesPerMatrixProduct,
                real(operands * 256) / cost::kSharedBytesPerCycle,
                real(product.warp_steps) * kCyclesOfAStep});
  return multiplying +
         real(2 * 4 * product.splits() * pixels * product.slice) / cost::kSharedBytesPerCycle;
}

std::optional<Product> divide_among_warps(const plan::Convolution& conv, const Layout& layout) {
  Product product{
      .slice = round_up(ceil_div(conv.filters(), layout.slices), 16),
      .tap_steps = ceil_div(conv.channels_per_group() * size_of(conv.operand_type), 32)};
  product.steps = product.tap_steps * plan::volume(conv.window.kernel);
  if (product.slice > 4 * kThreads) return std::nullopt;
  // Idle tiles and steps take registers too.
  const auto price = [&](const Product& each) {
    return product_cycles(each, layout.pixels) + real(each.weight_bytes()) / 256;
  };
  std::optional<Product> best;
  for (; product.groups <= kWarps; product.groups *= 2) {
    product.warp_tiles = ceil_div(product.slice / 16, product.groups);
    product.warp_steps = ceil_div(product.steps, product.splits());
    if (product.warp_tiles * layout.pixels / 2 > kMostSumRegisters) continue;
    if (!best || price(product) < price(*best)) best = product;
  }
  return best;
}

std::int64_t rounds_of(const Product& product, std::int64_t pixels) {
  return ceil_div(pixels, kThreads / (product.slice / 4));
}

/// False unless later stages read one whole output of a stage at most.
bool place_rows(const plan::Layer& layer, Layout& layout) {
  const std::int64_t input_pitch = pitch_for(32 * layout.products.front().tap_steps);
  layout.row_bytes = plan::volume(layout.loaded) * input_pitch;
  for (const plan::Stage& stage : layer.stages) {
    Product& reader = layout.products[index_of(stage, layer)];
    reader.source_pitch = input_pitch;
    const plan::Stage* source = layer.source_of(stage);
    if (source == nullptr) continue;
    Product& writer = layout.products[index_of(*source, layer)];
    const std::int64_t output = plan::index_among(source->outputs, stage.input);
    if (writer.kept < 0) {
      writer.kept = output;
      writer.kept_at = layout.row_bytes;
      writer.kept_pitch = pitch_for(layout.slices * writer.slice * size_of(stage.input.type));
      layout.row_bytes += layout.pixels * writer.kept_pitch;
      layout.cluster = layout.slices;
    }
    if (output < 0 || writer.kept != output) return false;
    reader.source_at = writer.kept_at;
    reader.source_pitch = writer.kept_pitch;
  }
  return true;
}

std::int64_t count_registers(const plan::Layer& layer, const Layout& layout) {
  constexpr std::int64_t kOtherRegisters = 32;
  std::int64_t lasting = 0;
  // The addresses of the input take the registers of the sums, three for each piece.
  std::int64_t sums =
      3 * ceil_div(plan::volume(layout.loaded) * 2 * layout.products.front().tap_steps, kThreads);
  for (const plan::Stage& stage : layer.stages) {
    const Product& product = layout.products[index_of(stage, layer)];
    lasting += product.weight_bytes() / 4 / kThreads + 4 * count_tables(stage.epilogue) +
               (geometry_of(stage).input_zero_point != 0 ? 4 : 0);
    for (const plan::View& operand : stage.operands)
      lasting += size_of(operand.type) * rounds_of(product, layout.pixels);
    sums = std::max(sums, product.warp_tiles * layout.pixels / 2);
  }
  return lasting + sums + kOtherRegisters;
}

}  // namespace

std::int64_t Layout::shared_bytes() const {
  const std::int64_t stages = std::ssize(products);
  return row_bytes + std::min<std::int64_t>(stages, 2) * sum_bytes + round_up(8 * stages, 16);
}

plan::Spatial Layout::tiles_of_a_sample(const plan::Layer& layer) const {
  const plan::Window& window = geometry_of(layer).window;
  if (plan::volume(window.kernel) == 1) return {1, 1, 1};
  return {1, ceil_div(window.output[1], tile[1]), ceil_div(window.output[2], tile[2])};
}

std::int64_t Layout::tiles(const plan::Layer& layer, std::int64_t samples) const {
  const plan::Window& window = geometry_of(layer).window;
  return plan::volume(window.kernel) == 1 ? ceil_div(samples * plan::volume(window.output), pixels)
                                          : samples * plan::volume(tiles_of_a_sample(layer));
}

std::optional<Layout> lay_out(const plan::Layer& layer, const Target& target, std::int64_t pixels,
                              std::int64_t slices) {
  Layout layout{.pixels = pixels, .slices = slices};
  choose_tile(geometry_of(layer).window, layout);
  for (const plan::Stage& stage : layer.stages) {
    const std::optional<Product> product = divide_among_warps(geometry_of(stage), layout);
    if (!product) return std::nullopt;
    layout.products.push_back(*product);
    layout.sum_bytes =
        std::max(layout.sum_bytes, 4 * product->splits() * pixels * (product->slice + 4));
  }
  if (!place_rows(layer, layout)) return std::nullopt;

  constexpr std::int64_t kRegistersOfAThread = 65536 / kThreads;
  layout.blocks_per_sm =
      std::min<std::int64_t>(kRegistersOfAThread / round_up(count_registers(layer, layout), 8), 2);
  while (layout.blocks_per_sm > 0 &&
         layout.shared_bytes() > target.shared_bytes_per_block(layout.blocks_per_sm))
    --layout.blocks_per_sm;
  if (layout.blocks_per_sm == 0) return std::nullopt;
  layout.most_tiles =
      std::max<std::int64_t>(target.multiprocessors * layout.blocks_per_sm / slices, 1);
  return layout;
}

double estimate_us(const plan::Layer& layer, const Target& target, const Layout& layout) {
  constexpr double kStageCycles = 200;
  constexpr double kExchangeCycles = 400;
  constexpr double kInstructionsOfARound = 20;
  /// From L2 to each multiprocessor, while all of them load.
  constexpr double kCrowdedBytesPerCycle = 24;
  const Product& first = layout.products.front();
  const double input_bytes = real(plan::volume(layout.loaded) * 32 * first.tap_steps);
  double work = input_bytes / cost::kLoadedBytesPerCycle;
  double waits = cost::kLoadCycles;
  double weight_bytes = 0;
  for (const plan::Stage& stage : layer.stages) {
    const Product& product = layout.products[index_of(stage, layer)];
    weight_bytes += real(product.weight_bytes());
    work += product_cycles(product, layout.pixels) +
            real(rounds_of(product, layout.pixels) * kWarps / cost::kSchedulers) *
                (kInstructionsOfARound + 4 * cost::instructions(stage.epilogue));
    waits += kStageCycles;
    if (product.kept < 0 || layout.cluster == 1) continue;
    work += real(layout.pixels * product.kept_pitch) / cost::kLoadedBytesPerCycle;
    waits += kExchangeCycles;
  }

  const std::int64_t tiles = layout.tiles(layer, layer.input().extent.batch);
  const std::int64_t blocks = std::min(tiles, layout.most_tiles) * layout.slices;
  const double running = real(ceil_div(tiles, layout.most_tiles)) *
                         (waits + work * real(ceil_div(blocks, target.multiprocessors)));
  const double loading =
      weight_bytes * std::max(1 / cost::kLoadedBytesPerCycle,
                              real(blocks) / real(target.multiprocessors) / kCrowdedBytesPerCycle);
  // The weights arrive beside the kernel before, if there is room for both.
  const bool overlaps =
      target.overlaps_launches() && 2 * blocks <= target.multiprocessors * layout.blocks_per_sm;
  return cost::microseconds(
      layer, cost::kStartCycles / 2 + cost::overlapped(running, loading, overlaps ? 0.1 : 0.7));
}

}  // namespace qfuse::cuda::few_pixels
