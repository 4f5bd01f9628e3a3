// The host side of both families for plan::Attention.

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/elements.h"
#include "core/math.h"
#include "cuda/device/cost.h"
#include "cuda/device/hopper/wgmma.h"
#include "cuda/device/occupancy.h"
#include "cuda/families/families.h"
#include "cuda/jit/epilogue_code.h"
#include "cuda/jit/source.h"

namespace qfuse::cuda {
namespace {

/// The heads are padded as the kernels pad them.
struct AttentionSizes {
  explicit AttentionSizes(const plan::Layer& layer)
      : matrices(layer.input().extent.channels * layer.input().extent.spatial[0]),
        samples(layer.input().extent.batch),
        queries(layer.input().extent.spatial[1]),
        keys(layer.head().operands[0].extent.spatial[1]),
        head(round_up(layer.input().extent.spatial[2], 16)),
        value_head(round_up(layer.first_output().extent.spatial[2], 16)),
        has_bias(layer.as<plan::Attention>()->has_bias) {}

  std::int64_t matrices;  ///< Of one sample.
  std::int64_t samples;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t head;
  std::int64_t value_head;
  bool has_bias;
};

/// What one block is and does.
struct AttentionBlock {
  std::int64_t queries = 0;
  std::int64_t threads = 0;
  std::int64_t shared_bytes = 0;
  std::int64_t resident = 0;  ///< On one multiprocessor.
  double busy_cycles = 0;     ///< For which it fills the multiprocessor.
  double waiting_cycles = 0;  ///< From its start to its end, if it runs alone.
};

class AttentionTactic : public Tactic {
 public:
  AttentionTactic(const Family& family, std::string settings, const plan::Layer& layer,
                  const Target& target, const AttentionBlock& block)
      : Tactic(family.name, std::move(settings), estimate(layer, target, block)), block_(block) {}

  std::string source(const plan::Layer& layer) const final {
    const plan::Attention& op = *layer.as<plan::Attention>();
    KernelSource source(layer);
    source.integer("kThreads", block_.threads)
        .size("kQueryBlocks", ceil_div(AttentionSizes(layer).queries, block_.queries))
        .flag("kHasBias", op.has_bias)
        .flag("kZeroesNanRows", op.zeroes_nan_rows);
    define(layer, source);
    return source.include(family());
  }

  Constants pack(const plan::Layer& layer) const final {
    const std::vector scale{layer.as<plan::Attention>()->scale};
    return {.weights = from_floats(DType::f32, {1}, scale),
            .tables = padded_tables(layer.head(), 1)};
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const final {
    return {.blocks = samples * blocks_per_sample(AttentionSizes(layer), block_),
            .threads = block_.threads,
            .shared_bytes = block_.shared_bytes};
  }

 protected:
  const AttentionBlock& block() const { return block_; }

 private:
  virtual void define(const plan::Layer& layer, KernelSource& source) const = 0;

  static std::int64_t blocks_per_sample(const AttentionSizes& sizes, const AttentionBlock& block) {
    return sizes.matrices * ceil_div(sizes.queries, block.queries);
  }

  static double estimate(const plan::Layer& layer, const Target& target,
                         const AttentionBlock& block) {
    const AttentionSizes sizes(layer);
    const std::int64_t each =
        ceil_div(sizes.samples * blocks_per_sample(sizes, block), target.multiprocessors);
    return cost::microseconds(
        layer, cost::overlapped(real(each) * block.busy_cycles,
                                real(ceil_div(each, block.resident)) * block.waiting_cycles));
  }

  AttentionBlock block_;
};

/// 0 if not even one block fits.
std::int64_t resident_blocks(const AttentionBlock& block, std::int64_t registers,
                             const Target& target) {
  const std::int64_t most_threads = target.sm == 75 ? 1024 : 1536;
  std::int64_t blocks = std::min<std::int64_t>(most_threads / block.threads, 16);
  while (blocks > 0 && (registers > register_limit(blocks * block.threads) ||
                        block.shared_bytes > target.shared_bytes_per_block(blocks)))
    --blocks;
  return blocks;
}

std::array<const plan::View*, 3> token_views(const plan::Layer& layer) {
  return {&layer.input(), &layer.head().operands[0], &layer.head().operands[1]};
}

/// The widest that the rows of the queries, keys and values can all be copied in.
std::int64_t piece_bytes(const plan::Layer& layer) {
  std::int64_t bytes = 16;
  for (const plan::View* view : token_views(layer))
    bytes = std::gcd(bytes, std::gcd(row_alignment(*view), 2 * view->extent.spatial[2]));
  return bytes;
}

struct AttentionTile {
  std::int64_t warps;        ///< With different queries.
  std::int64_t query_tiles;  ///< Of 16, in a warp.
  std::int64_t splits;       ///< Warps with the same queries.
  std::int64_t keys;         ///< Of a warp, in one step.
  bool on_wgmma;
  std::int64_t fewest_stages = 1;

  std::int64_t stages(const AttentionSizes& sizes) const {
    return sizes.keys > splits * keys ? 2 : fewest_stages;
  }

  /// As a TokenTile.
  static std::int64_t tile_bytes(std::int64_t tokens, std::int64_t head) {
    return round_up(2 * tokens * head, 1024);
  }

  AttentionBlock block(const AttentionSizes& sizes, const Target& target) const {
    constexpr std::int64_t kOtherRegisters = 36;
    constexpr double kCyclesOfAnExponent = 8;    // Of a warp, on the special function unit.
    constexpr double kInstructionsOfAScore = 6;  // A bias takes as many again.
    constexpr double kInstructionsOfAStep = 60;
    const std::int64_t both_heads = sizes.head + sizes.value_head;
    const std::int64_t steps = ceil_div(sizes.keys, splits * keys);
    AttentionBlock block{.queries = 16 * query_tiles * warps, .threads = 32 * warps * splits};
    const std::int64_t stage =
        tile_bytes(splits * keys, sizes.head) + tile_bytes(splits * keys, sizes.value_head);
    block.shared_bytes = std::max(tile_bytes(block.queries, sizes.head) + stages(sizes) * stage,
                                  4 * splits * block.queries * (sizes.value_head + 8));
    block.resident = resident_blocks(
        block, query_tiles * (sizes.head / 4 + (sizes.value_head + keys) / 2 + 4) + kOtherRegisters,
        target);

    // Of one warp in one step.
    const double scores = real(query_tiles * keys) / 2;
    const double products = real(query_tiles * keys * both_heads) / 128;
    const double product_cycles = products * (on_wgmma ? 4 : 6);  // Each is 16 x 8 x 16.
    const double instructions = scores * kInstructionsOfAScore * (sizes.has_bias ? 2 : 1) +
                                (on_wgmma ? 0.25 : 1.5) * products +
                                real(query_tiles * sizes.value_head) / 2 + kInstructionsOfAStep +
                                real(stage) / real(2 * block.threads);
    const double scheduler = std::max({product_cycles, instructions, scores * kCyclesOfAnExponent});
    const double shared = real(2 * keys * both_heads) * (on_wgmma ? real(query_tiles) / 4 : 1) /
                          cost::kSharedBytesPerCycle;
    const double warp_steps = real(ceil_div(sizes.queries, 16 * query_tiles)) /
                              real(ceil_div(sizes.queries, block.queries)) *
                              real(ceil_div(sizes.keys, keys));
    block.busy_cycles = cost::overlapped(
        warp_steps * cost::overlapped(scheduler / cost::kSchedulers, shared),
        real(2 * (sizes.keys + block.queries) * both_heads) / cost::kLoadedBytesPerCycle);
    const double alone = product_cycles + 2 * instructions;
    block.waiting_cycles =
        2 * cost::kLoadCycles + real(steps - 1) * std::max(alone, cost::kLoadCycles) + alone;
    return block;
  }
};

class TensorCoreAttention final : public AttentionTactic {
 public:
  TensorCoreAttention(const plan::Layer& layer, const Target& target, const AttentionTile& tile,
                      const AttentionBlock& block)
      : AttentionTactic(kAttention,
                        formatted("{}x{} warps={} splits={}{}", 16 * tile.query_tiles, tile.keys,
                                  tile.warps, tile.splits, tile.on_wgmma ? " wgmma" : ""),
                        layer, target, block),
        tile_(tile) {}

  bool is_variant() const override { return tile_.on_wgmma; }

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    AttentionTile tile = tile_;
    tile.fewest_stages = 2;
    const AttentionBlock block = tile.block(AttentionSizes(layer), target);
    if (block.resident == 0) return nullptr;
    return std::make_shared<TensorCoreAttention>(layer, target, tile, block);
  }

 private:
  void define(const plan::Layer& layer, KernelSource& source) const override {
    source.integer("kWarps", tile_.warps)
        .integer("kQueryTiles", tile_.query_tiles)
        .integer("kSplits", tile_.splits)
        .integer("kWarpKeys", tile_.keys)
        .integer("kStages", tile_.stages(AttentionSizes(layer)))
        .factor("kPieceBytes", piece_bytes(layer))
        .integer("kSharedBytes", block().shared_bytes)
        .flag("kOnWgmma", tile_.on_wgmma)
        // A lower bound than the estimate's leaves the compiler room, so that it does not spill.
        .integer("kResidentBlocks", std::max<std::int64_t>(block().resident - 1, 1));
    const auto define_product = [&](const char* name, std::int64_t width, Filters order) {
      source.begin(name);
      if (tile_.on_wgmma)
        source.function(wgmma_function(layer.input().type, width, Pixels::in_registers, order));
      source.end();
    };
    define_product("struct KeyProduct", tile_.keys, Filters::by_rows);
    define_product("struct ValueProduct", std::gcd(AttentionSizes(layer).value_head, 64),
                   Filters::by_columns);
  }

  AttentionTile tile_;
};

Verdict attention_applies(const plan::Layer& layer, const Target& target) {
  const DType type = layer.input().type;
  if (!target.tensor_cores || (type == DType::bf16 && target.sm < 80))
    return Verdict::no("needs tensor cores for its type")
        .unless("none on this GPU, or with these options");
  for (const plan::View* view : token_views(layer)) {
    if (!is_half(type) || view->type != type)
      return Verdict::no("needs queries, keys and values of one half type")
          .unless("build with --fp16 or --bf16");
    if (view->stride.spatial[2] != 1 || piece_bytes(layer) < 4)
      return Verdict::no("needs heads that are an even number of adjacent elements")
          .unless("pad the heads to an even size");
  }
  return Verdict::yes();
}

/// The numbers of warps with different queries that are worth trying.
std::set<std::int64_t> warp_counts(std::int64_t needed, bool on_wgmma) {
  if (!on_wgmma) return even_parts(needed, {2, 4, 8});
  std::set<std::int64_t> counts;
  for (const std::int64_t groups : even_parts(ceil_div(needed, 4), {1, 2, 4}))
    counts.insert(4 * groups);
  return counts;
}

void add_attention_tactics(const plan::Layer& layer, const Target& target, bool on_wgmma,
                           Tactics& tactics) {
  constexpr std::int64_t kMostWarps = 16;
  const AttentionSizes sizes(layer);
  for (const std::int64_t query_tiles : {1, 2})
    for (const std::int64_t warps :
         warp_counts(ceil_div(sizes.queries, 16 * query_tiles), on_wgmma))
      for (const std::int64_t splits : {1, 2, 4})
        for (const std::int64_t groups : even_parts(ceil_div(sizes.keys, 16 * splits), {2, 4, 8})) {
          const AttentionTile tile{warps, query_tiles, splits, 16 * groups, on_wgmma};
          const AttentionBlock block = tile.block(sizes, target);
          const bool has_idle_split = (splits - 1) * tile.keys >= sizes.keys;
          if (block.resident > 0 && warps * splits <= kMostWarps && !has_idle_split)
            tactics.push_back(std::make_shared<TensorCoreAttention>(layer, target, tile, block));
        }
}

Tactics attention_tactics(const plan::Layer& layer, const Target& target) {
  Tactics tactics;
  add_attention_tactics(layer, target, false, tactics);
  if (target.has_wgmma()) add_attention_tactics(layer, target, true, tactics);
  return tactics;
}

class GeneralAttention final : public AttentionTactic {
 public:
  static constexpr std::int64_t kKeysAtOnce = 4;

  GeneralAttention(const plan::Layer& layer, const Target& target, std::int64_t splits)
      : AttentionTactic(kGeneralAttention, formatted("splits={}", splits), layer, target,
                        block_of(AttentionSizes(layer), splits, target)),
        splits_(splits) {}

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    if (splits_ * kKeysAtOnce > stage_keys(AttentionSizes(layer))) return nullptr;
    return std::make_shared<GeneralAttention>(layer, target, splits_);
  }

  /// So many fit the 48 KiB that every GPU gives a block.
  static std::int64_t stage_keys(const AttentionSizes& sizes) {
    return std::min<std::int64_t>(std::bit_floor<std::uint64_t>((47 << 10) / key_bytes(sizes)), 64);
  }

 private:
  static constexpr std::int64_t kThreads = 256;
  static constexpr std::int64_t kTeam = 4;

  static std::int64_t key_bytes(const AttentionSizes& sizes) {
    return 4 * ((sizes.head | 16) + (sizes.value_head | 16));
  }

  static AttentionBlock block_of(const AttentionSizes& sizes, std::int64_t splits,
                                 const Target& target) {
    constexpr std::int64_t kOtherRegisters = 40;
    constexpr double kInstructionsOfALoad = 10;
    const std::int64_t numbers = sizes.head + sizes.value_head;
    AttentionBlock block{kThreads / (kTeam * splits), kThreads,
                         stage_keys(sizes) * key_bytes(sizes)};
    block.resident = resident_blocks(block, numbers / kTeam + kOtherRegisters, target);
    const double instructions =
        real(sizes.keys) * ((1.4 * real(numbers / kTeam) + 12) / real(splits) +
                            kInstructionsOfALoad * real(numbers) / kThreads);
    block.busy_cycles = instructions * kThreads / cost::kLanes;
    block.waiting_cycles = instructions * cost::kLoneWarpCyclesPerInstruction +
                           real(ceil_div(sizes.keys, stage_keys(sizes))) * 2 * cost::kLoadCycles;
    return block;
  }

  void define(const plan::Layer& layer, KernelSource& source) const override {
    source.integer("kSplits", splits_).integer("kStageKeys", stage_keys(AttentionSizes(layer)));
  }

  std::int64_t splits_;
};

Tactics general_attention_tactics(const plan::Layer& layer, const Target& target) {
  const std::int64_t stage_keys = GeneralAttention::stage_keys(AttentionSizes(layer));
  Tactics tactics;
  for (const std::int64_t splits : {1, 2, 4, 8})
    if (splits * GeneralAttention::kKeysAtOnce <= stage_keys)
      tactics.push_back(std::make_shared<GeneralAttention>(layer, target, splits));
  return tactics;
}

}  // namespace

const Family kAttention{"attention", takes_only<plan::Attention>, attention_applies,
                        attention_tactics};
const Family kGeneralAttention{"general_attention", takes_only<plan::Attention>,
                               [](const plan::Layer&, const Target&) { return Verdict::yes(); },
                               general_attention_tactics};

}  // namespace qfuse::cuda
