// A product in the pipeline of `implicit_gemm`, and an elementwise stage that sees its filters as
// anchors, each with a row of fields. Such rows have odd lengths, so a warp first gathers its 16
// pixels in shared memory. Its lanes then take neighbouring filters, and store neighbouring fields.
//
// After the product's constants, the tables hold those of the elementwise stage.
#include "device/common/elements.cuh"
#include "families/implicit_gemm/tiling.cuh"

using Head = Epilogue<0>;
using Decode = Epilogue<1>;

/// The padding puts neighbouring pixels in different banks.
using WarpResults = float[16][Product::kTileFilters + 16];

/// So many pixels from a multiple of it on lie in one row, and so at constant distances.
constexpr int kRowAxis = kFieldAxis == kWidthAxis ? kHeightAxis : kWidthAxis;
constexpr int pixels_in_a_row(int most) {
  const Size length = kRowAxis == kHeightAxis ? kPlaces.h : kPlaces.w;
  return is_always_multiple(length, most) ? most : pixels_in_a_row(most / 2);
}

/// A thread loads the operands of several elements before it finishes the first.
struct DecodedElement {
  Element at;
  float operands[at_least_one(Decode::kOperandCount)];

  INLINE void load(const Arguments& arguments, unsigned pixel, int further, unsigned filter) {
    const Position place = position_of(pixel, kPlaces);
    at = with(Element{place.sample, int(filter / kFields), place.d, place.h, place.w}, kFieldAxis,
              filter % kFields);
    at.along[kRowAxis] += further;
    for_each_index<Decode::kOperandCount>([&]<int kIndex>() {
      constexpr View kView = Decode::kOperands[kIndex];
      constexpr int kLoadedAs = Decode::kLoadedAs[kIndex];
      operands[kIndex] = load_float<kView>(arguments.operand(kLoadedAs), at);
    });
  }

  INLINE void finish(const Arguments& arguments, float source) const {
    const float* tables =
        arguments.tables + Product::kTableCount * Product::kFilterTiles * Product::kTileFilters;
    float table[at_least_one(Decode::kTableCount)], results[Decode::kOutputCount];
#pragma unroll
    for (int t = 0; t < Decode::kTableCount; ++t)
      table[t] = __ldg(tables + t * Decode::kChannels + at.along[kChannelAxis]);
    arguments.check_half(arguments.run<Decode>(source, table, operands, results));
    for_each_index<Decode::kOutputCount>([&]<int kIndex>() {
      constexpr View kView = Decode::kOutputs[kIndex];
      store_float<kView>(arguments.output(kIndex), at, results[kIndex]);
    });
  }
};

struct AnchorPipeline : Pipeline<Product, GatheredTiling<Product>> {
  static constexpr int kRun = Product::kRun, kLaneFilters = kTileFilters / 32;
  static constexpr int kPixelsAtOnce = kLaneFilters > 2 ? 4 : 8;
  static constexpr int kRowPixels = pixels_in_a_row(kPixelsAtOnce);

  WarpResults* gathered;

  INLINE void decode(const WarpResults& results, int first_pixel) const {
    const int lane = threadIdx.x % 32, first_filter = filter_tile * kTileFilters + lane;
    const int pixels = arguments.samples * volume(Product::kSumsSize);
#pragma unroll 1
    for (int first = 0; first < 16; first += kPixelsAtOnce) {
      DecodedElement elements[kPixelsAtOnce][kLaneFilters];
      // The last pixel and filter stand in for those past the end, so that no load has a branch.
#pragma unroll
      for (int i = 0; i < kPixelsAtOnce; ++i)
#pragma unroll
        for (int j = 0; j < kLaneFilters; ++j)
          elements[i][j].load(arguments,
                              min(first_pixel + first + i - i % kRowPixels, pixels - kRowPixels),
                              i % kRowPixels, min(first_filter + 32 * j, Head::kChannels - 1));
#pragma unroll
      for (int row = 0; row < kPixelsAtOnce; row += kRowPixels)
#pragma unroll
        for (int j = 0; j < kLaneFilters; ++j) {
          if (first_pixel + first + row >= pixels || first_filter + 32 * j >= Head::kChannels)
            continue;
#pragma unroll
          for (int i = row; i < row + kRowPixels; ++i)
            elements[i][j].finish(arguments, results[first + i][lane + 32 * j]);
        }
    }
  }

  INLINE void consume(int warp) {
    const int team = warp / kTeamWarps, group = warp / 4 % kTeamGroups;
    await_previous_kernel();
    for (unsigned round = team; first_tile + round * tile_step < tiles; round += kTeams) {
      const GatheredTiling<Product> tile = tile_at(first_tile + round * tile_step);
      Accumulators fragments{};  // Unset registers would stay alive through decode().
#pragma unroll
      for (int row = 0; row < 2; ++row)
        fragments.pixels[row] = tile.pixel(group * 64 + fragments.place_of(row), arguments.samples);
      fragments.load_operands(arguments, filter_tile);
      multiply(fragments, team, group, round);
      shared.tables_arrived.wait(0);

      __syncwarp();
      fragments.finish(
          arguments, shared.tables, filter_tile, [&](int row, int span, int, const auto& outputs) {
            float* run =
                &gathered[warp][fragments.place_of(row) % 16][fragments.column_of(0, span)];
            const auto value = [&](int i) { return outputs.of[0].template value<Head::kType>(i); };
#pragma unroll
            for (int i = 0; i < kRun; i += 4)
              *reinterpret_cast<float4*>(run + i) = {value(i), value(i + 1), value(i + 2),
                                                     value(i + 3)};
          });
      __syncwarp();
      decode(gathered[warp], tile.first_pixel + warp % kTeamWarps * 16);
    }
  }
};

extern "C" __global__ __launch_bounds__(
    AnchorPipeline::kThreads,
    Product::kBlocksPerSm) void anchor_gemm(const __grid_constant__ Arguments arguments) {
  struct Shared {
    AnchorPipeline::Shared pipeline;
    alignas(16) WarpResults gathered[AnchorPipeline::kConsumerWarps];
  };
  static_assert(sizeof(Shared) <= Product::kSharedBytes);
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  AnchorPipeline pipeline{{arguments, shared.pipeline}, shared.gathered};
  run_roles(pipeline);
}
