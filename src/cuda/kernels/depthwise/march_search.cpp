#include "cuda/kernels/depthwise/march_search.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "core/elements.h"
#include "cuda/kernels/cost.h"
#include "cuda/kernels/epilogue_code.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kMostThreads = 512;
constexpr std::int64_t kMostWeightRegisters = 112;
constexpr std::int64_t kSpareRegisters = 34;
constexpr std::int64_t kMatrixRegisters = 16;  // A product's operands must be adjacent registers.

/// The sizes of the fewest equal parts that cover `extent`, for each of some limits.
std::set<std::int64_t> even_parts(std::int64_t extent, std::initializer_list<std::int64_t> limits) {
  std::set<std::int64_t> sizes;
  for (const std::int64_t most : limits) sizes.insert(ceil_div(extent, ceil_div(extent, most)));
  return sizes;
}

class Search {
 public:
  explicit Search(const MarchProblem& problem)
      : problem_(problem),
        conv_(problem.conv),
        window_(problem.conv.window),
        product_(product_of(problem.conv)),
        tables_(count_tables(problem.epilogue)),
        epilogue_instructions_(cost::instructions(problem.epilogue)) {}

  std::vector<PricedMarch> run(std::int64_t most_products) const {
    std::vector<PricedMarch> found;
    for (const std::int64_t slice : problem_.slices)
      for (const std::int64_t rows : even_parts(window_.output[1], {1, 2, 4, 7}))
        for (const std::int64_t columns : even_parts(window_.output[2], {1, 2, 4, 7})) {
          const March thread = with_weights({.slice = slice, .rows = rows, .columns = columns});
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

  void add_diagonals(std::int64_t most_products, std::vector<PricedMarch>& found) const {
    for (const std::int64_t slice : problem_.slices)
      for (const std::int64_t rows : even_parts(window_.output[1], {1, 2, 4, 7, 14}))
        for (const std::int64_t pairs : even_parts(ceil_div(window_.output[2], 2), {1, 2, 4})) {
          const March thread{.slice = slice, .rows = rows, .columns = 2 * pairs, .diagonal = true};
          if (slice % 16 == 0 && products(thread) <= 2 * most_products && registers(thread) <= 255)
            add_best_tiles(thread, found);
        }
  }

  March with_weights(March march) const {
    if (product_ == Product::quads && window_.stride[2] % 2 == 1 && march.columns > 1) {
      march.phases = 2;
      if (4 * march.slots(conv_) > kMostWeightRegisters / 2) march.phases = 1;
    }
    march.weights_in_registers =
        4 * march.slots(conv_) <= kMostWeightRegisters && registers(march) <= 255;
    return march;
  }

  std::int64_t live_planes() const {
    return ceil_div(inputs_under(window_, 0, 1), window_.stride[0]);
  }

  /// Of one thread for one output plane.
  std::int64_t products(const March& march) const {
    return 4 * march.rows * march.columns * march.slots(conv_) / march.phases;
  }

  std::int64_t registers(const March& march) const {
    const std::int64_t open_rows =
        std::min(march.rows, ceil_div(inputs_under(window_, 1, 1), window_.stride[1]));
    const std::int64_t sums = 4 * march.columns * ((live_planes() - 1) * march.rows + open_rows);
    const std::int64_t pixels =
        std::min(inputs_under(window_, 2, march.columns), march.columns * window_.kernel[2]);
    const std::int64_t weights = (march.diagonal ? 2 : 4) * march.slots(conv_);
    return (march.weights_in_registers ? weights : 8) + sums +
           pixels * (product_ == Product::floats ? 4 : 2) + 4 * tables_ + kSpareRegisters +
           (march.diagonal ? kMatrixRegisters : 0);
  }

  /// Of 16 bytes, that one thread brings for one input plane.
  std::int64_t pieces(const March& march) const {
    const std::int64_t all = inputs_under(window_, 1, march.height()) *
                             inputs_under(window_, 2, march.width()) * march.slice *
                             size_of(conv_.operand_type) / 16;
    return ceil_div(all, march.threads);
  }

  /// Before sm_80, the next plane waits in registers: see Loader in halo.cuh.
  std::int64_t held_registers(const March& march) const {
    const bool holds = problem_.target.sm < 80 && march.stages == 2;
    return holds ? 4 * std::min<std::int64_t>(pieces(march), 8) : 0;
  }

  /// To read four channels, and to transpose or convert them.
  double instructions_per_pixel(const March& march) const {
    if (product_ == Product::quads) return 1 + 6 / real(march.phases);
    if (product_ == Product::group_words || conv_.operand_type == DType::f32) return 1;
    if (march.diagonal) return 4;
    if (is_float8(conv_.operand_type)) return 7;
    return is_half(conv_.operand_type) ? 5 : 10;
  }

  /// Of one thread for one output plane.
  double instructions(const March& march) const {
    const std::int64_t columns = inputs_under(window_, 2, march.columns);
    const std::int64_t rows =
        std::min(inputs_under(window_, 1, march.rows), march.rows * window_.kernel[1]);
    const double loading = 4 * real(pieces(march)) + 45;
    const double weight_reads =
        march.weights_in_registers ? 0 : real(march.rows * march.slots(conv_));
    // dp4a issues at half the rate, but overlaps with the rest.
    const double multiplying = real(products(march)) * (product_ == Product::floats ? 1 : 1.2);
    const double others =
        real(window_.stride[0]) * (real(rows * columns) * instructions_per_pixel(march) + loading) +
        4 * weight_reads + real(march.rows * march.columns) * (4 * epilogue_instructions_ + 2);
    if (!march.diagonal) return multiplying + others;
    // The tensor cores take about 7 cycles for 8 of these products, and one issue slot.
    const auto [shorter, longer] = std::minmax({0.85 * multiplying, multiplying / 6 + others});
    return longer + 0.45 * shorter;
  }

  std::optional<PricedMarch> price(March march) const {
    if (!problem_.admits(march)) return std::nullopt;
    const Target& target = problem_.target;
    const Sequel sequel = problem_.sequel(march);
    const std::int64_t thread_registers =
        round_up(registers(march) + held_registers(march) + sequel.registers, 8);
    const std::int64_t blocks =
        march.blocks(conv_, problem_.layer.input.extent.batch) * sequel.copies;
    const std::int64_t sm_blocks = ceil_div(blocks, target.multiprocessors);
    const std::int64_t warps = march.threads / 32;
    const std::int64_t shared_bytes = march.shared_bytes(conv_) + sequel.shared_bytes;
    // One more block than the launch needs lets the next kernel start beside it.
    march.blocks_per_sm = std::min({sm_blocks + 1, 32 / warps, std::int64_t{16}});
    while (march.blocks_per_sm > 0 &&
           (shared_bytes > target.shared_bytes_per_block(march.blocks_per_sm) ||
            std::min<std::int64_t>(thread_registers, 255) >
                register_limit(march.threads * march.blocks_per_sm)))
      --march.blocks_per_sm;
    if (march.blocks_per_sm == 0) return std::nullopt;

    return PricedMarch{march, cost::microseconds(problem_.layer, cycles(march, sequel, sm_blocks))};
  }

  /// Of a multiprocessor that gets `sm_blocks` blocks.
  double cycles(const March& march, const Sequel& sequel, std::int64_t sm_blocks) const {
    const std::int64_t resident = std::min(sm_blocks, march.blocks_per_sm);
    const std::int64_t warps = march.threads / 32;
    const double steps =
        real(std::min(march.depth + live_planes() - 1, std::max(march.depth, window_.output[0])));
    const double per_plane = instructions(march);
    const double setup = 150 + real(march.slots(conv_));
    // Few warps leave a scheduler idle while they wait.
    const double stalls = 0.8 + 2 / real(resident * warps);
    const double issuing =
        stalls * (real(ceil_div(sm_blocks * warps, 4)) * (steps * per_plane + setup) +
                  real(sm_blocks * march.depth) * sequel.instructions / 4);

    // Each separate stretch of memory costs as much as some more bytes.
    const std::int64_t slice_bytes = march.slice * size_of(conv_.operand_type);
    const std::int64_t columns = inputs_under(window_, 2, march.width());
    const bool splits_sectors =
        slice_bytes % 32 != 0 ||
        problem_.layer.input.pixel_pitch() * size_of(conv_.operand_type) % 32 != 0;
    const std::int64_t gap = march.slice >= conv_.filters() ? 0 : splits_sectors ? 64 : 12;
    const std::int64_t row_bytes = columns * (slice_bytes + gap) + 96;
    const double stage = real(inputs_under(window_, 1, march.height()) * row_bytes);
    const double constants = real(4 * march.slots(conv_) * march.slice + sequel.constant_bytes);
    const double loading =
        real(sm_blocks) * (stage * steps * real(window_.stride[0]) + constants) / 32;

    constexpr double kLatency = 1300;
    const double step_latency = kLatency / real(std::max<std::int64_t>(march.stages - 1, 1));
    const double lone_block = kLatency + 2 * setup + 2 * per_plane +
                              real(march.depth) * sequel.cycles +
                              (steps - 1) * std::max(2 * per_plane + 100, step_latency);
    std::array bounds{issuing, loading, real(ceil_div(sm_blocks, resident)) * lone_block};
    std::ranges::sort(bounds);
    // Only other blocks can fill a block's waits at its barriers.
    const double waits =
        real(sm_blocks) * steps * (100 + step_latency / 8) / real(resident * resident);
    return real(resident) * stage / 128 + waits + bounds[2] + 0.2 * bounds[1] + 0.05 * bounds[0];
  }

  void add_best_tiles(March march, std::vector<PricedMarch>& found) const {
    const std::int64_t planes =
        window_.output[0] *
        (marches_through_samples(window_) ? problem_.layer.input.extent.batch : 1);
    const std::set<std::int64_t> depths = even_parts(planes, {1, 2, 3, 4, 6, 8, 16, 32});
    const auto all_bands = even_parts(ceil_div(window_.output[1], march.rows), {1, 2, 4, 8, 16});
    const std::int64_t most_stages = problem_.target.sm < 80 ? 2 : 4;
    std::array<std::optional<PricedMarch>, 2> best;
    for (const std::int64_t across :
         even_parts(ceil_div(window_.output[2], march.columns), {1, 2, 4, 8, 16, 32, 64}))
      for (const std::int64_t bands : all_bands)
        for (const std::int64_t depth : depths) {
          march.across = across;
          march.bands = bands;
          march.depth = depth;
          march.threads = std::max(round_up(march.workers(), 32), problem_.least_threads);
          const std::int64_t input_planes = inputs_under(window_, 0, depth);
          for (march.stages = std::min<std::int64_t>(input_planes, 2);
               march.threads <= kMostThreads && march.stages <= std::min(input_planes, most_stages);
               ++march.stages) {
            const std::optional<PricedMarch> priced = price(march);
            std::optional<PricedMarch>& rival = best.at(depth > 1 ? 1 : 0);
            if (priced && (!rival || priced->microseconds < rival->microseconds)) rival = priced;
          }
        }
    for (const std::optional<PricedMarch>& each : best)
      if (each) found.push_back(*each);
  }

  const MarchProblem& problem_;
  const plan::Convolution& conv_;
  const plan::Window& window_;
  Product product_;
  std::int64_t tables_;
  double epilogue_instructions_;
};

}  // namespace

std::vector<PricedMarch> search_marches(const MarchProblem& problem) {
  // The kernel unrolls a plane, so longer code is kept for windows that leave no choice.
  const Search search(problem);
  std::vector<PricedMarch> found = search.run(1400);
  return found.empty() ? search.run(4096) : found;
}

std::int64_t slice_of(const plan::Convolution& conv, std::int64_t bytes) {
  const std::int64_t piece = 16 / size_of(conv.operand_type);
  const std::int64_t pieces = ceil_div(conv.filters(), piece);
  return piece * ceil_div(pieces, ceil_div(pieces, bytes / 16));
}

}  // namespace qfuse::cuda
