// Layers that read their input between its pixels: plan::GridSample, plan::PoolRegions and
// plan::WeightedSamples. The taps of an output pixel are found once for a tile's channels.

#include <algorithm>
#include <array>
#include <cmath>

#include "core/math.h"
#include "cpu/epilogue.h"
#include "cpu/integers.h"
#include "cpu/routine.h"

namespace qfuse::cpu {
namespace {

/// Along one axis.
struct AxisTaps {
  struct Tap {
    std::int64_t index;
    float weight;
  };
  std::array<Tap, 4> taps{{{0, 1}}};
  std::size_t count = 1;

  const Tap* begin() const { return taps.data(); }
  const Tap* end() const { return taps.data() + count; }
};

/// -1 for a zero.
std::int64_t padded(const plan::GridSample& op, std::int64_t index, std::int64_t extent) {
  using Padding = plan::GridSample::Padding;
  if (index >= 0 && index < extent) return index;
  if (op.padding == Padding::zeros) return -1;
  if (op.padding == Padding::border || extent == 1) return index < 0 ? 0 : extent - 1;
  // Without aligned corners, a reflection repeats the outermost pixel.
  const std::int64_t repeat = op.align_corners ? 0 : 1;
  const std::int64_t period = 2 * (extent - 1 + repeat);
  const std::int64_t phase = (index < 0 ? -index - repeat : index) % period;
  return phase < extent ? phase : period - repeat - phase;
}

AxisTaps taps_at(const plan::GridSample& op, float coordinate, std::int64_t extent) {
  constexpr float kFar = 1e9F;
  const auto length = static_cast<float>(extent);
  const float place = op.in_pixels       ? coordinate
                      : op.align_corners ? (coordinate + 1) / 2 * (length - 1)
                                         : ((coordinate + 1) * length - 1) / 2;
  const float x = std::min(std::fmax(place, -kFar), kFar);
  const float below = op.mode == plan::GridSample::Mode::nearest ? std::rint(x) : std::floor(x);
  const float t = x - below;
  AxisTaps found{.count = 0};
  const auto add = [&](int step, float weight) {
    const std::int64_t index = padded(op, static_cast<std::int64_t>(below) + step, extent);
    if (index >= 0) found.taps[found.count++] = {index, weight};
  };
  const auto near = [](float d) { return (1.25F * d - 2.25F) * d * d + 1; };
  const auto far = [](float d) { return -0.75F * d * (1 - d) * (1 - d); };
  switch (op.mode) {
    case plan::GridSample::Mode::nearest: add(0, 1); break;
    case plan::GridSample::Mode::linear:
      add(0, 1 - t);
      add(1, t);
      break;
    case plan::GridSample::Mode::cubic:
      add(-1, far(t));
      add(0, near(t));
      add(1, near(1 - t));
      add(2, far(1 - t));
  }
  return found;
}

/// One side of a region's bin.
class BinSide {
 public:
  BinSide(const plan::PoolRegions& op, float from, float to, std::int64_t bin, std::int64_t bins) {
    const float shift = op.half_pixel ? 0.5F : 0;
    const float start = from * op.scale - shift;
    const float span = to * op.scale - shift - start;
    length_ = (op.half_pixel ? span : std::max(span, 1.0F)) / static_cast<float>(bins);
    start_ = start + static_cast<float>(bin) * length_;
    const float wanted = op.samples > 0 ? static_cast<float>(op.samples) : std::ceil(length_);
    if (wanted > 0)
      points_ = static_cast<int>(std::min<float>(wanted, plan::PoolRegions::kMostSamples));
  }

  int points() const { return points_; }

  /// None beyond a pixel from the image.
  AxisTaps taps(int point, std::int64_t extent) const {
    const float place =
        start_ + (static_cast<float>(point) + 0.5F) * length_ / static_cast<float>(points_);
    if (!(place >= -1 && place <= static_cast<float>(extent))) return {.count = 0};
    const float x = std::clamp(place, 0.0F, static_cast<float>(extent - 1));
    const std::int64_t low = std::min(static_cast<std::int64_t>(x), extent - 1);
    const float share = x - std::floor(x);
    return {{{{low, 1 - share}, {std::min(low + 1, extent - 1), share}}}, 2};
  }

 private:
  float start_;
  float length_;
  int points_ = 0;
};

class Sampling final : public Routine {
 public:
  Sampling(const plan::Stage& stage, const Kernels& kernels)
      : stage_(stage), epilogue_(stage, kernels) {}

  std::string_view family() const override { return "sampling"; }
  std::int64_t scratch_bytes() const override { return epilogue_.scratch_bytes(); }

  void run(const Frame& frame) const override {
    const plan::Axes& extent = stage_.outputs.front().extent;
    const std::int64_t pixels = frame.samples * plan::volume(extent.spatial);
    const std::int64_t across = ceil_div(extent.channels, kTileChannels);
    frame.work->share(ceil_div(pixels, kTileRows) * across, frame.threads, [&](std::int64_t unit) {
      const Corner corner{unit / across * kTileRows, unit % across * kTileChannels};
      const Tile tile{std::min(kTileRows, pixels - corner.pixel),
                      std::min(kTileChannels, extent.channels - corner.channel)};
      Pixel pixel(corner.pixel, extent.spatial);
      for (std::int64_t row = 0; row < tile.rows; ++row, pixel.advance()) {
        const Run run{frame, pixel, corner.channel,
                      std::span(TileEpilogue::source(frame) + row * kTileChannels, tile.channels)};
        if (const auto* grid = stage_.as<plan::GridSample>())
          sample(*grid, run);
        else
          pool(*stage_.as<plan::PoolRegions>(), run);
      }
      epilogue_.run(frame, corner, tile);
    });
  }

 private:
  /// Some channels of one output pixel.
  struct Run {
    const Frame& frame;
    const Pixel& pixel;
    std::int64_t first_channel;
    std::span<float> values;
  };

  float coordinate(const Run& run, std::int64_t row, std::int64_t number) const {
    return read_float(run.frame, stage_.operands.front(), {run.pixel.sample, 0, {0, row, number}});
  }

  /// Calls `use` with each channel's value, and its weighted element under each tap.
  void for_each_term(const Run& run, const std::array<AxisTaps, 3>& axes, auto use) const {
    for (const auto& z : axes[0])
      for (const auto& y : axes[1])
        for (const auto& x : axes[2]) {
          const float weight = z.weight * y.weight * x.weight;
          plan::Axes at{run.pixel.sample, run.first_channel, {z.index, y.index, x.index}};
          for (float& value : run.values) {
            use(value, weight * read_float(run.frame, stage_.input, at));
            ++at.channels;
          }
        }
  }

  void sample(const plan::GridSample& op, const Run& run) const {
    const auto& [sizes, sample, at] = run.pixel;
    const std::int64_t row = (at[0] * sizes[1] + at[1]) * sizes[2] + at[2];
    std::array<AxisTaps, 3> axes;
    for (std::int64_t i = 0; i < stage_.operands.front().extent.spatial[2]; ++i)
      axes[2 - i] = taps_at(op, coordinate(run, row, i), stage_.input.extent.spatial[2 - i]);
    std::ranges::fill(run.values, 0.0F);
    for_each_term(run, axes, [](float& value, float term) { value += term; });
  }

  void pool(const plan::PoolRegions& op, const Run& run) const {
    const plan::Spatial& at = run.pixel.at;
    const plan::Spatial& size = stage_.input.extent.spatial;
    const auto number = [&](std::int64_t i) { return coordinate(run, at[0], i); };
    const BinSide rows(op, number(1), number(3), at[1], op.height);
    const BinSide columns(op, number(0), number(2), at[2], op.width);
    const AxisTaps image{{{{std::clamp<std::int64_t>(std::llrint(number(4)), 0, size[0] - 1), 1}}}};
    const int points = rows.points() * columns.points();
    const auto fold = [&](float& value, float term) {
      value = op.takes_maximum ? std::fmax(value, term) : value + term;
    };
    std::ranges::fill(run.values, op.takes_maximum && points > 0 ? -HUGE_VALF : 0);
    for (int point = 0; point < points; ++point) {
      const std::array axes{image, rows.taps(point / columns.points(), size[1]),
                            columns.taps(point % columns.points(), size[2])};
      if (axes[1].count == 0 || axes[2].count == 0)
        for (float& value : run.values) fold(value, 0);
      for_each_term(run, axes, fold);
    }
    if (!op.takes_maximum)
      for (float& value : run.values) value /= static_cast<float>(std::max(points, 1));
  }

  const plan::Stage& stage_;
  TileEpilogue epilogue_;
};

/// A unit of work is a tile of one head's queries and channels.
class SampleSums final : public Routine {
 public:
  SampleSums(const plan::Stage& stage, const Kernels& kernels)
      : stage_(stage), op_(*stage.as<plan::WeightedSamples>()), epilogue_(stage, kernels) {}

  std::string_view family() const override { return "sampling"; }
  std::int64_t scratch_bytes() const override { return epilogue_.scratch_bytes(); }

  void run(const Frame& frame) const override {
    const plan::Axes& extent = stage_.outputs.front().extent;
    const std::int64_t channels = extent.spatial[1];
    const std::int64_t queries = extent.spatial[2];
    const std::int64_t down = ceil_div(queries, kTileRows);
    const std::int64_t across = ceil_div(channels, kTileChannels);
    const std::int64_t units = frame.samples * extent.channels * down * across;
    frame.work->share(units, frame.threads, [&](std::int64_t unit) {
      const std::int64_t matrix = unit / across / down;
      const plan::Axes first{matrix / extent.channels,
                             matrix % extent.channels,
                             {0, unit % across * kTileChannels, unit / across % down * kTileRows}};
      const Tile tile{std::min(kTileRows, queries - first.spatial[2]),
                      std::min(kTileChannels, channels - first.spatial[1])};
      std::array<float, kTileSize> sums{};
      for (std::int64_t row = 0; row < tile.rows; ++row)
        add_points(frame, first, first.spatial[2] + row,
                   std::span(sums).subspan(row * kTileChannels, tile.channels));

      // The epilogue's tiles have a row for each query, and one head.
      for (std::int64_t i = 0; i < tile.channels; ++i) {
        for (std::int64_t row = 0; row < tile.rows; ++row)
          TileEpilogue::source(frame)[row * kTileChannels] = sums[row * kTileChannels + i];
        const std::int64_t line = first.batch * channels + first.spatial[1] + i;
        epilogue_.run(frame, {line * queries + first.spatial[2], first.channels}, {tile.rows, 1});
      }
    });
  }

 private:
  /// `first` names the sample, the head and the first channel.
  void add_points(const Frame& frame, const plan::Axes& first, std::int64_t query,
                  std::span<float> sums) const {
    const auto read = [&](const plan::View& view, const plan::Spatial& at) {
      return read_float(frame, view, {first.batch, first.channels, at});
    };
    std::int64_t term = 0;
    for (std::size_t level = 0; level < op_.levels; ++level) {
      const plan::View& images = level == 0 ? stage_.input : stage_.operands[2 * level - 1];
      const plan::View& grid = stage_.operands[2 * level];
      for (std::int64_t point = 0; point < grid.extent.spatial[1]; ++point) {
        const auto taps = [&](std::int64_t axis) {
          return taps_at(op_.sampling, read(grid, {query, point, axis}),
                         images.extent.spatial[2 - axis]);
        };
        const float weight = read(stage_.operands[2 * op_.levels - 1], {0, query, term++});
        const AxisTaps columns = taps(0);
        const AxisTaps rows = taps(1);
        for (std::int64_t channel = first.spatial[1]; float& sum : sums) {
          float sample = 0;
          for (const auto& y : rows)
            for (const auto& x : columns)
              sample += y.weight * x.weight * read(images, {channel, y.index, x.index});
          sum += weight * sample;
          ++channel;
        }
      }
    }
  }

  const plan::Stage& stage_;
  const plan::WeightedSamples& op_;
  TileEpilogue epilogue_;
};

}  // namespace

std::unique_ptr<const Routine> make_weighted_samples(const plan::Stage& stage,
                                                     const Kernels& kernels) {
  return std::make_unique<SampleSums>(stage, kernels);
}

std::unique_ptr<const Routine> make_sampling(const plan::Stage& stage, const Kernels& kernels) {
  return std::make_unique<Sampling>(stage, kernels);
}

}  // namespace qfuse::cpu
