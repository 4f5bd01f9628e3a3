// plan::Reduction and plan::Ranking of long integers, a row at a time.

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <span>

#include "core/math.h"
#include "cpu/epilogue.h"
#include "cpu/integers.h"
#include "cpu/routine.h"

namespace qfuse::cpu {
namespace {

using IntegerRow = std::span<const std::int64_t>;

/// Moves to a row's next element, and from its last to its first.
void advance_in_row(plan::Axes& at, const plan::Axes& extent, const plan::AxisSet& axes) {
  for (plan::Axis axis = plan::kWidthAxis; axis > 0; --axis) {
    if (!axes[axis]) continue;
    if (++along(at, axis) < along(extent, axis)) return;
    along(at, axis) = 0;
  }
}

std::int64_t whole_root(std::uint64_t square) {
  // The double is within one of the root.
  auto root = static_cast<std::uint64_t>(std::sqrt(static_cast<double>(square))) + 1;
  while (root > 0 && root > square / root) --root;
  return static_cast<std::int64_t>(root);
}

std::int64_t whole_log_sum_exp(IntegerRow row) {
  const std::int64_t most = std::ranges::max(row);
  double sum = 0;
  for (const std::int64_t x : row)
    sum += std::exp(-static_cast<double>(static_cast<std::uint64_t>(most) - x));
  const auto excess = static_cast<std::int64_t>(std::log(sum));
  const std::int64_t below =
      std::min(most, std::numeric_limits<std::int64_t>::max() - excess) + excess;
  return below < 0 && sum > 1 ? below + 1 : below;
}

std::int64_t fold_integers(const plan::Reduction& reduction, IntegerRow row) {
  using enum plan::Reduction::Kind;
  // Only unsigned arithmetic wraps around.
  const auto total = [&](std::uint64_t start, auto combine, auto term) {
    return static_cast<std::int64_t>(
        std::transform_reduce(row.begin(), row.end(), start, combine, term));
  };
  const auto bits = [](std::int64_t x) { return static_cast<std::uint64_t>(x); };
  switch (reduction.kind) {
    case sum_of_magnitudes:
      return total(0, std::plus{}, [&](std::int64_t x) { return x < 0 ? -bits(x) : bits(x); });
    case sum_of_squares:
      return total(0, std::plus{}, [&](std::int64_t x) { return bits(x) * bits(x); });
    case product: return total(1, std::multiplies{}, bits);
    case log_sum_exp: return whole_log_sum_exp(row);
    case maximum: return std::ranges::max(row);
    case minimum: return std::ranges::min(row);
    case first_maximum: return std::ranges::max_element(row) - row.begin();
    case first_minimum: return std::ranges::min_element(row) - row.begin();
    case last_maximum: return row.rend() - std::max_element(row.rbegin(), row.rend()) - 1;
    case last_minimum: return row.rend() - std::min_element(row.rbegin(), row.rend()) - 1;
    default: return total(0, std::plus{}, bits);
  }
}

std::int64_t reduce_integers(const plan::Reduction& reduction, IntegerRow row) {
  using Finish = plan::Reduction::Finish;
  const std::int64_t total = fold_integers(reduction, row);
  if (reduction.finish == Finish::square_root) return whole_root(total);
  if (reduction.finish == Finish::none) return total / reduction.divisor;
  return total > 0 ? static_cast<std::int64_t>(std::log(total))
                   : std::numeric_limits<std::int64_t>::min();
}

class IntegerRows final : public Routine {
 public:
  IntegerRows(const plan::Stage& stage, const Kernels& kernels)
      : stage_(stage),
        epilogue_(stage, kernels),
        reduction_(std::get_if<plan::Reduction>(&stage.operation)),
        ranking_(std::get_if<plan::Ranking>(&stage.operation)),
        places_(stage.input.extent) {
    if (reduction_ != nullptr) axes_ = reduction_->axes;
    if (ranking_ != nullptr) axes_[ranking_->axis] = true;
    for (plan::Axis axis = 1; axis < plan::kAxisCount; ++axis)
      if (axes_[axis]) length_ *= std::exchange(along(places_, axis), 1);
  }

  std::string_view family() const override {
    return ranking_ != nullptr ? "ranking" : "integer_rows";
  }

  std::int64_t scratch_bytes() const override {
    return epilogue_.scratch_bytes() + 2 * length_ * std::int64_t{sizeof(std::int64_t)};
  }

  void run(const Frame& frame) const override {
    const std::int64_t rows = frame.samples * plan::volume(places_.spatial) * places_.channels;
    frame.work->share(rows, frame.threads, [&](std::int64_t row) {
      const Pixel pixel(row / places_.channels, places_.spatial);
      run_row(frame, {pixel.sample, row % places_.channels, pixel.at});
    });
  }

 private:
  void run_row(const Frame& frame, plan::Axes at) const {
    auto* scratch = reinterpret_cast<std::int64_t*>(frame.scratch + epilogue_.scratch_bytes());
    const std::span row(scratch, length_);
    for (std::int64_t& x : row) {
      x = read_integer(frame, stage_.input, at);
      advance_in_row(at, stage_.input.extent, axes_);
    }
    if (reduction_ != nullptr)
      return finish(frame, at, reduce_integers(*reduction_, row), reduction_->gives_indices());

    const std::span order(scratch + length_, length_);
    const std::int64_t ranks = along(stage_.outputs.front().extent, ranking_->axis);
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + ranks, order.end(),
                      [&](std::int64_t a, std::int64_t b) {
                        return row[a] == row[b] ? a < b : (row[a] > row[b]) == ranking_->descending;
                      });
    for (std::int64_t& rank = along(at, ranking_->axis); rank < ranks; ++rank)
      finish(frame, at, ranking_->gives_indices ? order[rank] : row[order[rank]],
             ranking_->gives_indices);
  }

  void finish(const Frame& frame, const plan::Axes& at, std::int64_t result, bool is_index) const {
    if (!is_index) return write_outputs(frame, stage_, at, result);
    const plan::Spatial& size = stage_.outputs.front().extent.spatial;
    const std::int64_t pixel =
        ((at.batch * size[0] + at.spatial[0]) * size[1] + at.spatial[1]) * size[2] + at.spatial[2];
    *TileEpilogue::source(frame) = static_cast<float>(result);
    epilogue_.run(frame, {pixel, at.channels}, {1, 1});
  }

  const plan::Stage& stage_;
  TileEpilogue epilogue_;
  const plan::Reduction* reduction_;
  const plan::Ranking* ranking_;
  plan::AxisSet axes_{};
  plan::Axes places_;  ///< The input's extents, with 1 along the rows.
  std::int64_t length_ = 1;
};

}  // namespace

std::unique_ptr<const Routine> make_integer_rows(const plan::Stage& stage, const Kernels& kernels) {
  return std::make_unique<IntegerRows>(stage, kernels);
}

}  // namespace qfuse::cpu
