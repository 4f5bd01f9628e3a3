// A convolution with few filters, in which a warpgroup sweeps a patch of pixels through the depth.
// Each input plane is loaded once, and meets the filters of all kDepthTaps output planes that it
// touches in one wgmma. The oldest of those planes is then complete. With so few filters, reading
// the pixels is most of a wgmma's time, so the wider one costs little more.
//
// A step is one input plane of one patch. Each warpgroup takes an equal run of all steps.
#include "device/fragments/moments.cuh"
#include "families/dense_sweep/plane_loader.cuh"
#include "families/window/tiling.cuh"

using Patch = PatchTiling<Product>;
using Loader = PlaneLoader<Product>;
/// Sums start out as the corrections for a zero point, so the epilogue adds none.
struct Corrected : Product {
  static constexpr bool kHasZeroPoint = false;
};
using Finished = GroupFragments<Corrected, Product::kFragments>;
using BlockMoments = Moments<Product, 4 * kGroups>;

constexpr int kDepthTaps = Product::kWindow.kernel.d, kChunkBytes = Product::kChunkBytes;
constexpr int kPlanes = Product::kWindow.output.d + kDepthTaps - 1;
constexpr int kPlaneSums = Product::kTileFilters / 2;
constexpr int kRowBytes = ceil_div(kInput.channels * size_of(Product::kOperandType), 32) * 32;

struct SweepMemory {
  alignas(1024) Loader::Stage stages[kGroups][2];
  /// Each tap of a plane has the filters of the oldest output plane first.
  alignas(1024) char weights[Product::kChunks][Patch::kTapsPerLoad]
                            [kDepthTaps * Product::kTileFilters * kChunkBytes];
  TileTables<Product> tables;
  Barrier arrived;
  /// A warpgroup has stored a step's plane. With `bar.sync` for that, racecheck reports false races
  /// when one warpgroup passes it while another waits to close the moments.
  Barrier stored[kGroups];
  BlockMoments::Shared moments;

  INLINE void load_constants(const Arguments& arguments) {
    arrived.init(1);
    for (Barrier& barrier : stored) barrier.init(128);
    fence_for_async_units();
    arrived.expect(sizeof(weights) + tables.kBytes);
    copy_tables(tables, arguments, blockIdx.y, arrived);
    copy_bytes(weights, arguments.weights + blockIdx.y * sizeof(weights), sizeof(weights), arrived);
  }
};

/// The first output pixel of a step's patch.
INLINE Position origin_of(unsigned step) {
  const Position patch = position_of(step / kPlanes, {1, Product::kTiles.h, Product::kTiles.w});
  return {patch.sample, 0, patch.h * Patch::kHeight, patch.w * Patch::kWidth};
}

/// Where a thread's rows lie in all planes of a patch.
struct Column {
  int pixels[Finished::kRows];   ///< In the first plane, or -1.
  int borders[Finished::kRows];  ///< As corrections_for() numbers them, in the first plane.

  INLINE void move_to(Position origin, int samples) {
    Patch patch(0);
    patch.origin = origin;
#pragma unroll
    for (int row = 0; row < Finished::kRows; ++row) {
      pixels[row] = patch.pixel(Finished::place_of(row), samples);
      const Position at = position_of(max(pixels[row], 0), Product::kSumsSize);
      borders[row] =
          pixel_at({0, 0, border_class(at.h, Product::kInnerBegin.h, Product::kInnerEnd.h),
                    border_class(at.w, Product::kInnerBegin.w, Product::kInnerEnd.w)},
                   Product::kBorderClasses);
    }
  }
};

/// The sums of the output planes in the making, the oldest first.
struct OpenPlanes {
  Finished::Sum sums[Product::kFragments][kDepthTaps * kPlaneSums] = {};

  INLINE void open_newest(const Arguments& arguments, const Column& column, int plane) {
    constexpr int kColumns = Product::kFilterTiles * Product::kTileFilters, kRun = Product::kRun;
    const int depth_class = border_class(min(plane, Product::kSumsSize.d - 1),
                                         Product::kInnerBegin.d, Product::kInnerEnd.d);
    const int* corrections =
        arguments.corrections + pixel_at({0, depth_class}, Product::kBorderClasses) * kColumns;
#pragma unroll
    for (int row = 0; row < Finished::kRows; ++row)
#pragma unroll
      for (int first = 0; first < Product::kTileFilters / 4; first += 4) {
        int4 four{};
        if constexpr (Product::kHasZeroPoint)
          four = __ldg(reinterpret_cast<const int4*>(corrections + column.borders[row] * kColumns +
                                                     Finished::column_of(blockIdx.y, first / kRun) +
                                                     first % kRun));
        auto* sum = &sums[row / 2][(kDepthTaps - 1) * kPlaneSums + 2 * (first + row % 2)];
        sum[0] = four.x, sum[1] = four.y, sum[4] = four.z, sum[5] = four.w;
      }
  }

  INLINE void add(const Loader::Stage& stage, const SweepMemory& shared) {
    const Descriptor pixels =
        Descriptor::swizzled<kChunkBytes>(stage, Patch::kGroupRows * kChunkBytes);
    const Descriptor filters = Descriptor::swizzled<kChunkBytes>(shared.weights, 8 * kChunkBytes);
    pin_all();
    begin_products();
#pragma unroll
    for (int tap = 0; tap < Patch::kTapsPerLoad; ++tap)
#pragma unroll
      for (int byte = 0; byte < kRowBytes; byte += 32)
#pragma unroll
        for (int fragment = 0; fragment < Product::kFragments; ++fragment) {
          const int chunk = byte / kChunkBytes, in_chunk = byte % kChunkBytes;
          const int row = Patch::first_row(fragment) + Patch::tap_row(tap);
          const int slab = chunk * Patch::kTapsPerLoad + tap;
          Product::wgmma(
              sums[fragment],
              (pixels + (chunk * sizeof(stage[0]) + row * kChunkBytes + in_chunk)).bits(),
              (filters + (slab * sizeof(shared.weights[0][0]) + in_chunk)).bits(), true);
        }
    commit_products();
    await_products<0>();
    pin_all();
  }

  INLINE void close_oldest(Finished& finished) {
#pragma unroll
    for (int fragment = 0; fragment < Product::kFragments; ++fragment)
#pragma unroll
      for (int i = 0; i < kDepthTaps * kPlaneSums; ++i) {
        auto& own = sums[fragment];
        if (i < kPlaneSums) finished.sums[fragment][i] = own[i];
        if (i < (kDepthTaps - 1) * kPlaneSums) own[i] = own[i + kPlaneSums];
      }
  }

 private:
  INLINE void pin_all() {
#pragma unroll
    for (int i = 0; i < Product::kFragments * kDepthTaps * kPlaneSums; ++i)
      pin(sums[i % Product::kFragments][i / Product::kFragments]);
  }
};

extern "C" __global__ __launch_bounds__(128 * kGroups, 1) void dense_sweep(
    const __grid_constant__ Arguments arguments) {
  static_assert(sizeof(SweepMemory) <= kSharedBytes);
  extern __shared__ __align__(1024) char memory[];
  SweepMemory& shared = *reinterpret_cast<SweepMemory*>(memory);
  const int warp = warp_index(), group = warp / 4;
  if (warp == 0 && elect_one()) shared.load_constants(arguments);
  // Past the last channel the weights are zero, which cancels any code but not a NaN.
  if constexpr (kRowBytes > kInput.channels * size_of(Product::kOperandType))
    for (unsigned i = threadIdx.x; i < sizeof(shared.stages) / 16; i += 128 * kGroups)
      reinterpret_cast<uint4*>(shared.stages)[i] = {};
  __syncthreads();

  const unsigned sample_steps = Product::kTiles.h * Product::kTiles.w * kPlanes;
  const u64 steps = u64(arguments.samples) * sample_steps;
  const unsigned worker = blockIdx.x * kGroups + group, workers = gridDim.x * kGroups;
  const unsigned begin = steps * worker / workers, end = steps * (worker + 1) / workers;
  // The steps before `begin` only add to the planes that it and the next complete.
  const unsigned start = begin < end ? begin - min(begin % kPlanes, kDepthTaps - 1) : end;

  BlockMoments moments(shared.moments, blockIdx.x, gridDim.x);
  OpenPlanes planes;
  Column column;
  Loader loader;
  const auto load = [&](unsigned step, bool is_first) {
    if (is_first || step % kPlanes == 0)
      loader.move_to(tap_position(Product::kWindow, origin_of(step), 0));
    loader.load(arguments, int(step % kPlanes) - Product::kWindow.pad_before.d);
  };
  const auto take = [&](unsigned step) {
    const int newest = step % kPlanes, oldest = newest - (kDepthTaps - 1);
    if (step == start || newest == 0) column.move_to(origin_of(step), arguments.samples);
    planes.open_newest(arguments, column, newest);
    Loader::Stage& stage = shared.stages[group][step % 2];
    loader.store(arguments, stage);
    if (step + 1 < end) load(step + 1, false);

    const bool completes = step >= begin && oldest >= 0;
    const int first_pixel = pixel_at({0, oldest}, Product::kSumsSize);
    Finished finished{};
#pragma unroll
    for (int row = 0; row < finished.kRows; ++row)
      finished.pixels[row] =
          completes && column.pixels[row] >= 0 ? column.pixels[row] + first_pixel : -1;
    finished.load_operands(arguments, blockIdx.y);
    shared.stored[group].arrive();
    shared.stored[group].wait(step - start);
    planes.add(stage, shared);
    planes.close_oldest(finished);
    if (!completes) return;
    finished.finish(arguments, shared.tables, blockIdx.y,
                    [&](int row, int span, int channel, const auto& outputs) {
                      outputs.store(arguments, finished.pixels[row], channel);
                      moments.add(span, outputs);
                    });
  };

  await_previous_kernel();
  if (start < end) load(start, true);
  shared.arrived.wait(0);
  // All warpgroups close a sample's moments here, because they must meet at the same barrier.
  const int parts = Product::kGathersMoments ? arguments.samples : 1;
  unsigned step = start;
#pragma unroll 1
  for (int part = 1; part <= parts; ++part) {
    const unsigned stop = part < parts ? min(end, part * sample_steps) : end;
#pragma unroll 1
    for (; step < stop; ++step) take(step);
    moments.close_before(part, arguments, blockIdx.y);
  }
}
