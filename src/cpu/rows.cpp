// Layers whose results depend on a whole row of the input: plan::Reduction and plan::Ranking.

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>

#include "core/math.h"
#include "cpu/epilogue.h"
#include "cpu/routine.h"
#include "plan/ir/walk.h"

namespace qfuse::cpu {
namespace {

using RowKind = plan::Reduction::Kind;
using Row = std::span<float>;

double sum_of(Row row, auto term) {
  double sum = 0;
  for (std::size_t i = 0; i < row.size(); ++i) sum += term(row[i], i);
  return sum;
}

float maximum_of(Row row) {
  return std::accumulate(row.begin(), row.end(), -HUGE_VALF,
                         [](float most, float x) { return x > most ? x : most; });
}

float minimum_of(Row row) {
  return std::accumulate(row.begin(), row.end(), HUGE_VALF,
                         [](float least, float x) { return x < least ? x : least; });
}

/// 0 in a row of NaNs.
float index_of(Row row, float value, bool last) {
  std::size_t found = 0;
  for (std::size_t i = 0; i < row.size(); ++i) {
    if (row[i] != value) continue;
    found = i;
    if (!last) break;
  }
  return static_cast<float>(found);
}

struct Exponentials {
  /// Without `keep_row`, it leaves exp(x - shift) in `row`.
  Exponentials(Row row, bool keep_row) : shift(maximum_of(row)) {
    if (std::isinf(shift)) shift = 0;
    sum = sum_of(row, [&](float& x, std::size_t) {
      const float power = std::exp(x - shift);
      if (!keep_row) x = power;
      return power;
    });
  }

  float shift;
  double sum = 0;  ///< A float would lose what the others add to the largest term's 1.
};

struct Moments {
  /// `variances` is empty, unless `row` holds the means of parts.
  Moments(Row row, Row variances) {
    const auto count = static_cast<double>(row.size());
    mean = sum_of(row, [](float x, std::size_t) { return x; }) / count;
    variance = sum_of(row,
                      [&](float x, std::size_t i) {
                        return (x - mean) * (x - mean) + (variances.empty() ? 0 : variances[i]);
                      }) /
               count;
  }

  double gain(float epsilon) const { return 1 / std::sqrt(variance + epsilon); }

  double mean = 0;
  double variance = 0;
};

double reduce(RowKind kind, Row row) {
  switch (kind) {
    case RowKind::sum_of_magnitudes:
      return sum_of(row, [](float x, std::size_t) { return std::abs(x); });
    case RowKind::sum_of_squares: return sum_of(row, [](double x, std::size_t) { return x * x; });
    case RowKind::product: return std::accumulate(row.begin(), row.end(), 1.0, std::multiplies{});
    case RowKind::maximum: return maximum_of(row);
    case RowKind::minimum: return minimum_of(row);
    case RowKind::log_sum_exp: {
      const Exponentials of(row, false);
      return of.shift + std::log(of.sum);
    }
    case RowKind::expected_index: {
      const double sum = Exponentials(row, false).sum;
      return sum_of(row, [](double x, std::size_t i) { return x * static_cast<double>(i); }) / sum;
    }
    case RowKind::first_maximum:
    case RowKind::last_maximum:
      return index_of(row, maximum_of(row), kind == RowKind::last_maximum);
    case RowKind::first_minimum:
    case RowKind::last_minimum:
      return index_of(row, minimum_of(row), kind == RowKind::last_minimum);
    default: return sum_of(row, [](float x, std::size_t) { return x; });
  }
}

/// Leaves the results at the start of `row`, and the second of two statistics in `seconds[0]`.
void transform(const plan::Reduction& reduction, Row row, Row seconds) {
  const RowKind kind = reduction.kind;
  if (kind == RowKind::softmax) {
    const auto sum = static_cast<float>(Exponentials(row, false).sum);
    for (float& x : row) x /= sum;
  } else if (kind == RowKind::log_softmax) {
    const Exponentials of(row, true);
    const auto log_of_sum = static_cast<float>(std::log(of.sum));
    for (float& x : row) x = x - of.shift - log_of_sum;
  } else if (kind == RowKind::standardize) {
    const Moments of(row, {});
    const double gain = of.gain(reduction.epsilon);
    for (float& x : row) x = static_cast<float>((x - of.mean) * gain);
  } else if (reduction.gives_statistics()) {
    const Moments of(row, kind == RowKind::mean_and_gain ? seconds : Row{});
    row[0] = static_cast<float>(of.mean);
    seconds[0] =
        static_cast<float>(kind == RowKind::moments ? of.variance : of.gain(reduction.epsilon));
  } else {
    row[0] = static_cast<float>(reduce(kind, row));
  }
}

/// Leaves `count` results at the start of `row`. `order` is scratch of the same length.
void rank(const plan::Ranking& ranking, Row row, Row order, std::int64_t count) {
  const auto value = [&](float index) { return row[static_cast<std::size_t>(index)]; };
  const auto is_larger = [](float a, float b) {
    return a > b || (std::isnan(a) && !std::isnan(b));
  };
  std::iota(order.begin(), order.end(), 0.0F);
  std::partial_sort(order.begin(), order.begin() + count, order.end(), [&](float a, float b) {
    if (is_larger(value(a), value(b))) return ranking.descending;
    if (is_larger(value(b), value(a))) return !ranking.descending;
    return a < b;
  });
  if (!ranking.gives_indices)
    std::transform(order.begin(), order.begin() + count, order.begin(), value);
  std::copy_n(order.begin(), count, row.begin());
}

plan::AxisSet axes_of(const plan::Stage& stage) {
  if (const auto* reduction = std::get_if<plan::Reduction>(&stage.operation))
    return reduction->axes;
  plan::AxisSet axes{};
  axes[std::get<plan::Ranking>(stage.operation).axis] = true;
  return axes;
}

/// With the spatial axes of its rows last, so that a row's pixels are consecutive.
plan::Stage with_rows_inside(plan::Stage stage) {
  const plan::AxisSet axes = axes_of(stage);
  std::array<std::size_t, 3> order{0, 1, 2};
  std::ranges::stable_sort(order, {}, [&](std::size_t axis) { return axes[axis + 2]; });
  plan::for_each_view(stage, [&](plan::View& view) {
    for (plan::Spatial* of : {&view.extent.spatial, &view.stride.spatial})
      *of = {(*of)[order[0]], (*of)[order[1]], (*of)[order[2]]};
  });
  return stage;
}

/// A unit of work is a slab of pixels and channels that holds whole rows. It is copied to scratch
/// with each row's elements adjacent, transformed there, and passed to the epilogue in tiles.
class Rows final : public Routine {
 public:
  Rows(const plan::Stage& stage, const Kernels& kernels)
      : kernels_(kernels),
        stage_(with_rows_inside(stage)),
        epilogue_(stage_, kernels),
        reduction_(std::get_if<plan::Reduction>(&stage_.operation)),
        ranking_(std::get_if<plan::Ranking>(&stage_.operation)),
        along_channels_(axes_of(stage)[plan::kChannelAxis]),
        gives_statistics_(reduction_ != nullptr && reduction_->gives_statistics()) {
    const plan::AxisSet axes = axes_of(stage);
    for (std::size_t axis = 0; axis < 3; ++axis)
      (axes[axis + 2] ? row_pixels_ : places_) *= stage.input.extent.spatial[axis];
    const std::int64_t channels = stage.input.extent.channels;
    length_ = row_pixels_ * (along_channels_ ? channels : 1);
    // Long rows are worth a unit each.
    constexpr std::int64_t kSlabElements = 1 << 13;
    slab_channels_ = along_channels_ ? channels
                                     : std::clamp<std::int64_t>(16 * kSlabElements / row_pixels_, 1,
                                                                std::min(channels, kTileChannels));
    slab_places_ =
        std::clamp<std::int64_t>(kSlabElements / (row_pixels_ * slab_channels_), 1, kTileRows);
  }

  std::string_view family() const override { return ranking_ != nullptr ? "ranking" : "reduction"; }

  std::int64_t scratch_bytes() const override {
    return epilogue_.scratch_bytes() + 2 * slab_size() * std::int64_t{sizeof(float)};
  }

  void run(const Frame& frame) const override {
    const std::int64_t places = frame.samples * places_;
    const std::int64_t channels = stage_.input.extent.channels;
    const std::int64_t across = ceil_div(channels, slab_channels_);
    const std::int64_t units = ceil_div(places, slab_places_) * across;
    frame.work->share(units, frame.threads, [&](std::int64_t unit) {
      const std::int64_t place = unit / across * slab_places_;
      const std::int64_t channel = unit % across * slab_channels_;
      run_slab(frame, {place, std::min(slab_places_, places - place), channel,
                       std::min(slab_channels_, channels - channel)});
    });
  }

 private:
  /// A place is a pixel of the axes that rows do not run along.
  struct Slab {
    std::int64_t first_place;
    std::int64_t places;
    std::int64_t first_channel;
    std::int64_t channels;
  };

  std::int64_t slab_size() const { return slab_places_ * row_pixels_ * slab_channels_; }

  /// Calls `use` for each tile of the slab in `view`, with a function that pairs each element's
  /// index in the tile with its index in scratch.
  void for_each_tile(const plan::View& view, const Slab& slab, auto use) const {
    const std::int64_t pixels = plan::volume(view.extent.spatial) / places_;
    const std::int64_t channels = along_channels_ ? view.extent.channels : slab.channels;
    const std::int64_t per_place = length_ * (along_channels_ ? 1 : slab.channels);
    const std::int64_t per_pixel = along_channels_ ? channels : 1;
    const std::int64_t per_channel = along_channels_ ? 1 : length_;
    for (std::int64_t top = 0; top < slab.places * pixels; top += kTileRows)
      for (std::int64_t left = 0; left < channels; left += kTileChannels) {
        const Tile tile{std::min(kTileRows, slab.places * pixels - top),
                        std::min(kTileChannels, channels - left)};
        const auto for_each_element = [&](auto pair) {
          for (std::int64_t row = 0; row < tile.rows; ++row) {
            const std::int64_t start =
                (top + row) / pixels * per_place + (top + row) % pixels * per_pixel;
            for (std::int64_t i = 0; i < tile.channels; ++i)
              pair(row * kTileChannels + i, start + (left + i) * per_channel);
          }
        };
        use(Corner{slab.first_place * pixels + top, slab.first_channel + left}, tile,
            for_each_element);
      }
  }

  void load(const Frame& frame, const plan::View& view, const Slab& slab, float* rows) const {
    const plan::Decoding decoding = ranking_ != nullptr ? ranking_->decoding : reduction_->decoding;
    const auto zero_point = static_cast<float>(decoding.zero_point);
    float* loaded = TileEpilogue::source(frame);
    for_each_tile(view, slab, [&](Corner corner, Tile tile, auto for_each_element) {
      kernels_.load(tile, tile_address(view, frame, corner, tile.rows), loaded);
      for_each_element([&](std::int64_t in_tile, std::int64_t in_rows) {
        rows[in_rows] = (loaded[in_tile] - zero_point) * decoding.scale;
      });
    });
  }

  void finish(const Frame& frame, const plan::View& view, const Slab& slab,
              const float* rows) const {
    float* source = TileEpilogue::source(frame);
    for_each_tile(view, slab, [&](Corner corner, Tile tile, auto for_each_element) {
      for_each_element(
          [&](std::int64_t in_tile, std::int64_t in_rows) { source[in_tile] = rows[in_rows]; });
      if (gives_statistics_)
        kernels_.store(tile, source, tile_address(view, frame, corner, tile.rows));
      else
        epilogue_.run(frame, corner, tile);
    });
  }

  void run_slab(const Frame& frame, const Slab& slab) const {
    auto* rows = reinterpret_cast<float*>(frame.scratch + epilogue_.scratch_bytes());
    float* seconds = rows + slab_size();
    load(frame, stage_.input, slab, rows);
    if (gives_statistics_ && !stage_.operands.empty())
      load(frame, stage_.operands.front(), slab, seconds);

    const plan::Axes& results = stage_.outputs.front().extent;
    const std::int64_t ranks = along_channels_ ? results.channels : results.spatial[2];
    for (std::int64_t at = 0; at < slab.places * row_pixels_ * slab.channels; at += length_) {
      const Row row(rows + at, length_);
      const Row second(seconds + at, length_);
      if (ranking_ != nullptr)
        rank(*ranking_, row, second, ranks);
      else
        transform(*reduction_, row, second);
    }

    finish(frame, stage_.outputs.front(), slab, rows);
    if (gives_statistics_) finish(frame, stage_.outputs.back(), slab, seconds);
  }

  const Kernels& kernels_;
  plan::Stage stage_;
  TileEpilogue epilogue_;
  const plan::Reduction* reduction_;
  const plan::Ranking* ranking_;
  bool along_channels_;
  bool gives_statistics_;
  std::int64_t places_ = 1;  ///< In a sample.
  std::int64_t row_pixels_ = 1;
  std::int64_t length_ = 1;  ///< Of a row.
  std::int64_t slab_places_ = 1;
  std::int64_t slab_channels_ = 1;
};

}  // namespace

std::unique_ptr<const Routine> make_rows(const plan::Stage& stage, const Kernels& kernels) {
  return std::make_unique<Rows>(stage, kernels);
}

}  // namespace qfuse::cpu
