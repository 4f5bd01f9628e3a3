#include "cuda/device/sweep/sweep_search.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "core/elements.h"
#include "cuda/device/cost.h"
#include "cuda/jit/epilogue_code.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kMostThreads = 512;
constexpr std::int64_t kMostWeightRegisters = 112;
constexpr std::int64_t kSpareRegisters = 34;
constexpr std::int64_t kMatrixRegisters = 16;  // A product's operands must be adjacent registers.

// Of one thread.
constexpr double kPieceInstructions = 4;
constexpr double kPlaneInstructions = 45;
constexpr double kSetupInstructions = 150;
constexpr double kRunStoreInstructions = 2;

// Issue slots for one product. dp4a issues at half the rate, but overlaps with the rest. The tensor
// cores take about 7 cycles for 8 products.
constexpr double kDp4aSlots = 1.2;
constexpr double kTensorCoreSlots = 0.85;
constexpr double kProductsPerMatrixInstruction = 6;

// Each separate stretch of memory costs as much as so many more bytes.
constexpr std::int64_t kSliceGapBytes = 12;
constexpr std::int64_t kSplitSectorGapBytes = 64;
constexpr std::int64_t kRowGapBytes = 96;

constexpr double kPlaneLoadCycles = 1300;
constexpr double kBarrierCycles = 100;

// Cycles for an instruction are the first, plus the second over the resident warps.
constexpr double kLeastStall = 0.8;
constexpr double kLoneWarpStall = 2;

// The shares of what overlaps with something longer, and still shows.
constexpr double kExposedBesideTensorCores = 0.45;
constexpr double kExposedOfSecondBound = 0.2;
constexpr double kExposedOfThirdBound = 0.05;

class Search {
 public:
  explicit Search(const SweepProblem& problem)
      : problem_(problem),
        conv_(problem.conv),
        window_(problem.conv.window),
        product_(product_of(problem.conv)),
        tables_(count_tables(problem.epilogue)),
        epilogue_instructions_(cost::instructions(problem.epilogue)) {}

  std::vector<PricedSweep> run(std::int64_t most_products) const {
    std::vector<PricedSweep> found;
    for (const std::int64_t slice : problem_.slices)
      for (const std::int64_t rows : even_parts(window_.output[1], {1, 2, 4, 7}))
        for (const std::int64_t columns : even_parts(window_.output[2], {1, 2, 4, 7})) {
          const PlaneSweep thread =
              with_weights({.slice = slice, .rows = rows, .columns = columns});
          if (products(thread) <= most_products && registers(thread) <= 255)
            add_best_tiles(thread, found);
        }
    if (suits_tensor_cores()) add_diagonals(most_products, found);
    return found;
  }

 private:
  /// Other GPUs' tensor cores sum in FP32 at a fraction of the rate. With few taps, the stores of
  /// only 16 filters a warp cost more than the products save.
  bool suits_tensor_cores() const {
    const Target& target = problem_.target;
    return target.tensor_cores && (target.sm == 80 || target.sm == 90 || target.sm == 100) &&
           (is_half(conv_.operand_type) || is_float8(conv_.operand_type)) &&
           conv_.filters() % 16 == 0 && window_.kernel[2] > 1 &&
           plan::volume(window_.kernel) >= 16 &&
           2 * plan::volume(window_.kernel) <= kMostWeightRegisters;
  }

  void add_diagonals(std::int64_t most_products, std::vector<PricedSweep>& found) const {
    for (const std::int64_t slice : problem_.slices)
      for (const std::int64_t rows : even_parts(window_.output[1], {1, 2, 4, 7, 14}))
        for (const std::int64_t pairs : even_parts(ceil_div(window_.output[2], 2), {1, 2, 4})) {
          const PlaneSweep thread{
              .slice = slice, .rows = rows, .columns = 2 * pairs, .diagonal = true};
          if (slice % 16 == 0 && products(thread) <= 2 * most_products && registers(thread) <= 255)
            add_best_tiles(thread, found);
        }
  }

  PlaneSweep with_weights(PlaneSweep sweep) const {
    if (product_ == Product::quads && window_.stride[2] % 2 == 1 && sweep.columns > 1) {
      sweep.phases = 2;
      if (4 * sweep.slots(conv_) > kMostWeightRegisters / 2) sweep.phases = 1;
    }
    sweep.weights_in_registers =
        4 * sweep.slots(conv_) <= kMostWeightRegisters && registers(sweep) <= 255;
    return sweep;
  }

  std::int64_t live_planes() const {
    return ceil_div(inputs_under(window_, 0, 1), window_.stride[0]);
  }

  /// Of one thread for one output plane.
  std::int64_t products(const PlaneSweep& sweep) const {
    return 4 * sweep.rows * sweep.columns * sweep.slots(conv_) / sweep.phases;
  }

  std::int64_t registers(const PlaneSweep& sweep) const {
    const std::int64_t open_rows =
        std::min(sweep.rows, ceil_div(inputs_under(window_, 1, 1), window_.stride[1]));
    const std::int64_t sums = 4 * sweep.columns * ((live_planes() - 1) * sweep.rows + open_rows);
    const std::int64_t pixels =
        std::min(inputs_under(window_, 2, sweep.columns), sweep.columns * window_.kernel[2]);
    const std::int64_t weights = (sweep.diagonal ? 2 : 4) * sweep.slots(conv_);
    return (sweep.weights_in_registers ? weights : 8) + sums +
           pixels * (product_ == Product::floats ? 4 : 2) + 4 * tables_ + kSpareRegisters +
           (sweep.diagonal ? kMatrixRegisters : 0);
  }

  /// Of 16 bytes, that one thread brings for one input plane.
  std::int64_t pieces(const PlaneSweep& sweep) const {
    const std::int64_t all = inputs_under(window_, 1, sweep.height()) *
                             inputs_under(window_, 2, sweep.width()) * sweep.slice *
                             size_of(conv_.operand_type) / 16;
    return ceil_div(all, sweep.threads);
  }

  /// Before sm_80, the next plane waits in registers: see Loader in halo.cuh.
  std::int64_t held_registers(const PlaneSweep& sweep) const {
    const bool holds = problem_.target.sm < 80 && sweep.stages == 2;
    return holds ? 4 * std::min<std::int64_t>(pieces(sweep), 8) : 0;
  }

  /// To read four channels, and to transpose or convert them.
  double instructions_per_pixel(const PlaneSweep& sweep) const {
    if (product_ == Product::quads) return 1 + 6 / real(sweep.phases);
    if (product_ == Product::group_words || conv_.operand_type == DType::f32) return 1;
    if (sweep.diagonal) return 4;
    if (is_float8(conv_.operand_type)) return 7;
    return is_half(conv_.operand_type) ? 5 : 10;
  }

  /// Of one thread for one output plane.
  double instructions(const PlaneSweep& sweep) const {
    const std::int64_t columns = inputs_under(window_, 2, sweep.columns);
    const std::int64_t rows =
        std::min(inputs_under(window_, 1, sweep.rows), sweep.rows * window_.kernel[1]);
    const double loading = kPieceInstructions * real(pieces(sweep)) + kPlaneInstructions;
    const double weight_reads =
        sweep.weights_in_registers ? 0 : real(sweep.rows * sweep.slots(conv_));
    const double multiplying =
        real(products(sweep)) * (product_ == Product::floats ? 1 : kDp4aSlots);
    const double others =
        real(window_.stride[0]) * (real(rows * columns) * instructions_per_pixel(sweep) + loading) +
        4 * weight_reads +
        real(sweep.rows * sweep.columns) * (4 * epilogue_instructions_ + kRunStoreInstructions);
    if (!sweep.diagonal) return multiplying + others;
    return cost::overlapped(kTensorCoreSlots * multiplying,
                            multiplying / kProductsPerMatrixInstruction + others,
                            kExposedBesideTensorCores);
  }

  std::optional<PricedSweep> price(PlaneSweep sweep) const {
    if (!problem_.admits(sweep)) return std::nullopt;
    const Target& target = problem_.target;
    const SweepTailCost tail = problem_.tail(sweep);
    const std::int64_t thread_registers =
        round_up(registers(sweep) + held_registers(sweep) + tail.registers, 8);
    const std::int64_t blocks =
        sweep.blocks(conv_, problem_.layer.input().extent.batch) * tail.copies;
    const std::int64_t sm_blocks = ceil_div(blocks, target.multiprocessors);
    const std::int64_t shared_bytes = sweep.shared_bytes(conv_) + tail.shared_bytes;
    sweep.blocks_per_sm = resident_blocks(
        target, sweep.threads, std::min<std::int64_t>(thread_registers, 255), shared_bytes, blocks);
    if (sweep.blocks_per_sm == 0) return std::nullopt;

    return PricedSweep{sweep, cost::microseconds(problem_.layer, cycles(sweep, tail, sm_blocks))};
  }

  /// Of a multiprocessor that gets `sm_blocks` blocks.
  double cycles(const PlaneSweep& sweep, const SweepTailCost& tail, std::int64_t sm_blocks) const {
    const std::int64_t resident = std::min(sm_blocks, sweep.blocks_per_sm);
    const std::int64_t warps = sweep.threads / 32;
    const double steps =
        real(std::min(sweep.depth + live_planes() - 1, std::max(sweep.depth, window_.output[0])));
    const double per_plane = instructions(sweep);
    const double setup = kSetupInstructions + real(sweep.slots(conv_));
    // Few warps leave a scheduler idle while they wait.
    const double stalls = kLeastStall + kLoneWarpStall / real(resident * warps);
    const double issuing =
        stalls *
        (real(ceil_div(sm_blocks * warps, cost::kSchedulers)) * (steps * per_plane + setup) +
         real(sm_blocks * sweep.depth) * tail.instructions / cost::kSchedulers);

    const std::int64_t slice_bytes = sweep.slice * size_of(conv_.operand_type);
    const std::int64_t columns = inputs_under(window_, 2, sweep.width());
    const bool splits_sectors =
        slice_bytes % 32 != 0 ||
        problem_.layer.input().pixel_pitch() * size_of(conv_.operand_type) % 32 != 0;
    const std::int64_t gap = sweep.slice >= conv_.filters() ? 0
                             : splits_sectors               ? kSplitSectorGapBytes
                                                            : kSliceGapBytes;
    // Channels that lie apart each cost a sector.
    const std::int64_t pixel_bytes =
        problem_.layer.input().stride.channels == 1 ? slice_bytes + gap : 32 * sweep.slice;
    const std::int64_t row_bytes = columns * pixel_bytes + kRowGapBytes;
    const double stage = real(inputs_under(window_, 1, sweep.height()) * row_bytes);
    const double constants = real(4 * sweep.slots(conv_) * sweep.slice + tail.constant_bytes);
    const double loading = real(sm_blocks) * (stage * steps * real(window_.stride[0]) + constants) /
                           cost::kLoadedBytesPerCycle;

    const double step_latency =
        kPlaneLoadCycles / real(std::max<std::int64_t>(sweep.stages - 1, 1));
    const double lone_block = kPlaneLoadCycles + 2 * setup + 2 * per_plane +
                              real(sweep.depth) * tail.cycles +
                              (steps - 1) * std::max(2 * per_plane + kBarrierCycles, step_latency);
    std::array bounds{issuing, loading, real(ceil_div(sm_blocks, resident)) * lone_block};
    std::ranges::sort(bounds);
    // Only other blocks can fill a block's waits at its barriers.
    const double waits =
        real(sm_blocks) * steps * (kBarrierCycles + step_latency / 8) / real(resident * resident);
    return real(resident) * stage / cost::kSharedBytesPerCycle + waits + bounds[2] +
           kExposedOfSecondBound * bounds[1] + kExposedOfThirdBound * bounds[0];
  }

  void add_best_tiles(PlaneSweep sweep, std::vector<PricedSweep>& found) const {
    const std::int64_t planes =
        window_.output[0] *
        (sweeps_through_samples(window_) ? problem_.layer.input().extent.batch : 1);
    const std::set<std::int64_t> depths = even_parts(planes, {1, 2, 3, 4, 6, 8, 16, 32});
    const auto all_bands = even_parts(ceil_div(window_.output[1], sweep.rows), {1, 2, 4, 8, 16});
    const std::int64_t most_stages = problem_.target.sm < 80 ? 2 : 4;
    std::array<std::optional<PricedSweep>, 2> best;
    for (const std::int64_t across :
         even_parts(ceil_div(window_.output[2], sweep.columns), {1, 2, 4, 8, 16, 32, 64}))
      for (const std::int64_t bands : all_bands)
        for (const std::int64_t depth : depths) {
          sweep.across = across;
          sweep.bands = bands;
          sweep.depth = depth;
          sweep.threads = std::max(round_up(sweep.workers(), 32), problem_.least_threads);
          const std::int64_t input_planes = inputs_under(window_, 0, depth);
          for (sweep.stages = std::min<std::int64_t>(input_planes, 2);
               sweep.threads <= kMostThreads && sweep.stages <= std::min(input_planes, most_stages);
               ++sweep.stages) {
            const std::optional<PricedSweep> priced = price(sweep);
            std::optional<PricedSweep>& rival = best.at(depth > 1 ? 1 : 0);
            if (priced && (!rival || priced->microseconds < rival->microseconds)) rival = priced;
          }
        }
    for (const std::optional<PricedSweep>& each : best)
      if (each) found.push_back(*each);
  }

  const SweepProblem& problem_;
  const plan::Convolution& conv_;
  const plan::Window& window_;
  Product product_;
  std::int64_t tables_;
  double epilogue_instructions_;
};

}  // namespace

std::vector<PricedSweep> search_sweeps(const SweepProblem& problem) {
  // The kernel unrolls a plane, so longer code is kept for windows that leave no choice.
  const Search search(problem);
  std::vector<PricedSweep> found = search.run(1400);
  return found.empty() ? search.run(4096) : found;
}

std::int64_t slice_of(const plan::Convolution& conv, std::int64_t bytes) {
  const std::int64_t piece = 16 / size_of(conv.operand_type);
  const std::int64_t pieces = ceil_div(conv.filters(), piece);
  return piece * ceil_div(pieces, ceil_div(pieces, bytes / 16));
}

}  // namespace qfuse::cuda
