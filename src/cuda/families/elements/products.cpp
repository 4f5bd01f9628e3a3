// The host side of both families for products of two tensors.

#include <numeric>

#include "cuda/families/elements/element_tactic.h"
#include "cuda/families/families.h"

namespace qfuse::cuda {
namespace {

struct ProductTile {
  std::int64_t rows;
  std::int64_t columns;

  /// Of one sample.
  plan::Axes counts(const plan::Layer& layer) const {
    plan::Axes tiles = layer.first_output().extent;
    const plan::Axis row_axis = layer.as<plan::MatrixProduct>()->row_axis;
    along(tiles, row_axis) = ceil_div(along(tiles, row_axis), rows);
    along(tiles, plan::kWidthAxis) = ceil_div(along(tiles, plan::kWidthAxis), columns);
    return tiles;
  }

  std::int64_t count(const plan::Layer& layer) const {
    const plan::Axes tiles = counts(layer);
    return tiles.channels * plan::volume(tiles.spatial);
  }

  bool is_half_full(const plan::Layer& layer) const {
    return count(layer) * rows * columns <= 2 * elements_per_sample(layer.first_output());
  }
};

class ProductTactic final : public ElementTactic {
 public:
  ProductTactic(const Family& family, const plan::Layer& layer, const Target& target,
                ProductTile tile, std::int64_t threads, std::int64_t instructions)
      : ElementTactic(family, layer, target, {tile.count(layer) * threads, instructions, threads},
                      formatted("{}x{}", tile.rows, tile.columns)),
        family_(family),
        tile_(tile),
        threads_(threads),
        instructions_(instructions) {}

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    return std::make_shared<ProductTactic>(family_, layer, target, tile_, threads_, instructions_);
  }

 private:
  void define(const plan::Layer& layer, KernelSource& source) const override {
    const plan::Axis row_axis = layer.as<plan::MatrixProduct>()->row_axis;
    const plan::Axes tiles = tile_.counts(layer);
    source.integer("kRowAxis", static_cast<int>(row_axis))
        .size("kTilesDown", along(tiles, row_axis))
        .size("kTilesAcross", along(tiles, plan::kWidthAxis))
        .factor("kColumnFactor", std::gcd(layer.first_output().extent.spatial[2], 8))
        .integer("kTileRows", tile_.rows)
        .integer("kTileColumns", tile_.columns)
        .integer("kTermsInRun", plan::MatrixProduct::kTermsInRun);
  }

  std::vector<float> parameters(const plan::Layer& layer) const override {
    const plan::MatrixProduct& product = *layer.as<plan::MatrixProduct>();
    return {static_cast<float>(product.left_zero_point),
            static_cast<float>(product.right_zero_point)};
  }

  const Family& family_;
  ProductTile tile_;
  std::int64_t threads_;
  std::int64_t instructions_;
};

std::int64_t terms_of(const plan::Layer& layer) { return layer.input().extent.spatial[2]; }

/// As large a tile as is half full and leaves a block for every multiprocessor.
Tactics cuda_core_product_tactics(const plan::Layer& layer, const Target& target) {
  std::int64_t each = 4;  // The side of a thread's share.
  const auto tile = [&] { return ProductTile{16 * each, 16 * each}; };
  while (each > 1 && (tile().count(layer) * layer.input().extent.batch < target.multiprocessors ||
                      !tile().is_half_full(layer)))
    each /= 2;
  return {std::make_shared<ProductTactic>(kMatrixProduct, layer, target, tile(), kElementThreads,
                                          100 + terms_of(layer) * each * (each + 3))};
}

Verdict mma_product_applies(const plan::Layer& layer, const Target& target) {
  const DType left = layer.input().type;
  const DType right = layer.head().operands.front().type;
  if (!target.tensor_cores || (left == DType::bf16 && target.sm < 80))
    return Verdict::no("needs tensor cores for its type");
  const auto fits_halves = [](DType type) { return type == DType::f16 || is_quantized(type); };
  if (left == DType::bf16 ? right != left : !fits_halves(left) || !fits_halves(right))
    return Verdict::no("needs halves or codes on both sides").unless("build with --fp16 or --bf16");
  return Verdict::yes();
}

Tactics mma_product_tactics(const plan::Layer& layer, const Target& target) {
  constexpr std::int64_t kThreads = 128;
  constexpr std::int64_t kInstructionsOfASum = 8;
  // For each element that is staged: halves move as they are, 8 at a time, unless they are strided.
  const std::int64_t staging = is_half(layer.input().type) ? 2 : 4;
  Tactics tactics;
  for (const ProductTile tile : {ProductTile{32, 32}, {64, 32}, {32, 64}, {64, 64}, {128, 64}}) {
    if (!tactics.empty() && !tile.is_half_full(layer)) continue;
    const std::int64_t sums = tile.rows * tile.columns / kThreads;
    const std::int64_t of_16_terms =
        10 + sums + 16 * staging * (tile.rows + tile.columns) / kThreads;
    tactics.push_back(std::make_shared<ProductTactic>(
        kMmaProduct, layer, target, tile, kThreads,
        150 + ceil_div(terms_of(layer), 16) * of_16_terms + kInstructionsOfASum * sums));
  }
  return tactics;
}

}  // namespace

const Family kMatrixProduct{"matrix_product", takes_only<plan::MatrixProduct>, always_applies,
                            cuda_core_product_tactics};
const Family kMmaProduct{"mma_product", takes_only<plan::MatrixProduct>, mma_product_applies,
                         mma_product_tactics};

}  // namespace qfuse::cuda
