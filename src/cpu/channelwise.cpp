// Layers that take no sum over the input channels.

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "core/elements.h"
#include "core/math.h"
#include "cpu/epilogue.h"
#include "cpu/pixels.h"
#include "cpu/routine.h"

namespace qfuse::cpu {
namespace {

/// Some consecutive taps along one axis.
struct TapRange {
  std::int64_t first;
  std::int64_t count;
};

/// The taps, of a window that starts at `origin`, that read from 0 up to `size`.
TapRange taps_within(const plan::Window& window, int axis, std::int64_t origin, std::int64_t size) {
  const std::int64_t dilation = window.dilation[axis];
  const std::int64_t kernel = window.kernel[axis];
  const std::int64_t first = origin >= 0 ? 0 : ceil_div(-origin, dilation);
  const bool fits = origin + (kernel - 1) * dilation < size;
  const std::int64_t end = fits ? kernel : ceil_div(size - origin, dilation);
  return {first, std::max<std::int64_t>(end - first, 0)};
}

class Channelwise : public Routine {
 public:
  Channelwise(const plan::Stage& stage, const Kernels& kernels)
      : kernels_(kernels),
        input_(stage.input),
        extent_(stage.outputs.front().extent),
        epilogue_(stage, kernels) {}

  std::int64_t scratch_bytes() const final { return epilogue_.scratch_bytes(); }

  void run(const Frame& frame) const final {
    const std::int64_t pixels = frame.samples * plan::volume(extent_.spatial);
    const std::int64_t across = ceil_div(extent_.channels, kTileChannels);
    frame.work->share(ceil_div(pixels, kTileRows) * across, frame.threads, [&](std::int64_t unit) {
      const Corner corner{unit / across * kTileRows, unit % across * kTileChannels};
      const Tile tile{std::min(kTileRows, pixels - corner.pixel),
                      std::min(kTileChannels, extent_.channels - corner.channel)};
      compute(frame, corner, tile, TileEpilogue::source(frame));
      epilogue_.run(frame, corner, tile);
    });
  }

 protected:
  virtual void compute(const Frame& frame, Corner corner, Tile tile, float* out) const = 0;

  Windows place_windows(const plan::Window& window, const Frame& frame, Corner corner,
                        std::int64_t rows) const {
    Windows windows{.input = {frame.buffers[input_.buffer], input_.type, input_.stride.channels}};
    for (int axis = 0; axis < 3; ++axis) {
      windows.input_step[axis] = window.dilation[axis] * input_.stride.spatial[axis];
      windows.kernel[axis] = window.kernel[axis];
    }
    Pixel pixel(corner.pixel, window.output);
    for (std::int64_t row = 0; row < rows; ++row, pixel.advance()) {
      Windows::Taps& taps = windows.taps[row];
      plan::Spatial at = window_origin(window, pixel.at);
      for (int axis = 0; axis < 3; ++axis) {
        const TapRange inside = taps_within(window, axis, at[axis], window.input[axis]);
        taps.count[axis] = inside.count;
        taps.first = taps.first * window.kernel[axis] + inside.first;
        at[axis] += inside.first * window.dilation[axis];
      }
      windows.input.row_offsets[row] = input_.index(pixel.sample, corner.channel, at);
    }
    return windows;
  }

  const Kernels& kernels_;
  plan::View input_;

 private:
  plan::Axes extent_;
  TileEpilogue epilogue_;
};

class Pointwise final : public Channelwise {
 public:
  using Channelwise::Channelwise;

  std::string_view family() const override { return "pointwise"; }

 private:
  void compute(const Frame& frame, Corner corner, Tile tile, float* out) const override {
    kernels_.load(tile, tile_address(input_, frame, corner, tile.rows), out);
  }
};

class Pooling final : public Channelwise {
 public:
  Pooling(const plan::Stage& stage, const plan::Pooling& pool, const Kernels& kernels)
      : Channelwise(stage, kernels), pool_(pool) {}

  std::string_view family() const override { return "pooling"; }

 private:
  void compute(const Frame& frame, Corner corner, Tile tile, float* out) const override {
    Windows windows = place_windows(pool_.window, frame, corner, tile.rows);
    if (pool_.kind == plan::Pooling::Kind::max) {
      windows.lowest = is_integer_code(input_.type)
                           ? static_cast<float>(code_range(input_.type).lowest)
                           : -std::numeric_limits<float>::infinity();
      return kernels_.window_maximum(tile, windows, out);
    }
    windows.zero_point = static_cast<float>(pool_.zero_point);
    Pixel pixel(corner.pixel, pool_.window.output);
    for (std::int64_t row = 0; row < tile.rows; ++row, pixel.advance())
      windows.taps[row].divisor = divisor(pixel.at);
    kernels_.window_average(tile, windows, out);
  }

  /// A window may reach beyond the padding, and those taps never count.
  float divisor(const plan::Spatial& output) const {
    const plan::Window& window = pool_.window;
    const plan::Spatial origin = window_origin(window, output);
    std::int64_t taps = 1;
    for (int axis = 0; axis < 3; ++axis) {
      const std::int64_t before = pool_.count_padding ? window.pad_before[axis] : 0;
      const std::int64_t after = pool_.count_padding ? window.pad_after[axis] : 0;
      taps *= taps_within(window, axis, origin[axis] + before, before + window.input[axis] + after)
                  .count;
    }
    return static_cast<float>(std::max<std::int64_t>(taps, 1));
  }

  plan::Pooling pool_;
};

class Depthwise final : public Channelwise {
 public:
  Depthwise(const plan::Stage& stage, const plan::Convolution& conv, const Kernels& kernels)
      : Channelwise(stage, kernels),
        conv_(conv),
        taps_(plan::volume(conv.window.kernel)),
        weights_(DType::f32, {ceil_div(conv.filters(), kTileChannels), taps_, kTileChannels}),
        zero_points_(round_up(conv.filters(), kTileChannels),
                     static_cast<float>(conv.input_zero_point)) {
    std::ranges::copy(conv.channel_zero_points, zero_points_.begin());
    const std::vector<float> values = to_floats(conv.weights);
    for (std::int64_t filter = 0; filter < conv.filters(); ++filter) {
      const auto zero_point =
          static_cast<float>(conv.weight_zero_points.empty() ? 0 : conv.weight_zero_points[filter]);
      const std::int64_t first = filter / kTileChannels * taps_ * kTileChannels;
      for (std::int64_t tap = 0; tap < taps_; ++tap)
        weights_.values<float>()[first + tap * kTileChannels + filter % kTileChannels] =
            values[filter * taps_ + tap] - zero_point;
    }
  }

  std::string_view family() const override { return "depthwise"; }

 private:
  void compute(const Frame& frame, Corner corner, Tile tile, float* out) const override {
    Windows windows = place_windows(conv_.window, frame, corner, tile.rows);
    windows.zero_points = &zero_points_[corner.channel];
    windows.weights = &weights_.values<float>()[corner.channel * taps_];
    kernels_.window_weighted_sum(tile, windows, out);
  }

  const plan::Convolution& conv_;
  std::int64_t taps_;
  Tensor weights_;                  ///< Less their zero points.
  std::vector<float> zero_points_;  ///< Of the input, by channel.
};

class Resampling final : public Channelwise {
 public:
  Resampling(const plan::Stage& stage, const Kernels& kernels)
      : Channelwise(stage, kernels),
        operation_(std::get<plan::Resampling>(stage.operation)),
        size_(stage.outputs.front().extent.spatial) {}

  std::string_view family() const override { return "resampling"; }

 private:
  using Tap = plan::Resampling::Tap;

  void compute(const Frame& frame, Corner corner, Tile tile, float* out) const override {
    if (operation_.axes.front().table.empty()) return sum_taps(frame, corner, tile, out);
    alignas(64) float column[kTileSize];
    for (std::int64_t i = 0; i < tile.channels; ++i) {
      sum_taps(frame, {corner.pixel, corner.channel + i}, {tile.rows, 1}, column);
      for (std::int64_t row = 0; row < tile.rows; ++row)
        out[row * kTileChannels + i] = column[row * kTileChannels];
    }
  }

  /// Choice number `choice` among the taps of an output element.
  Tap tap_at(std::int64_t channel, const plan::Spatial& at, std::int64_t choice) const {
    const std::array index{channel, at[0], at[1], at[2]};
    const auto& [depth, height, width] = input_.stride.spatial;
    const std::array strides{input_.stride.channels, depth, height, width};
    Tap product{0, 1};
    std::int64_t inner = choices_;
    for (std::size_t i = 0; i < index.size(); ++i) {
      const auto& [taps, table] = operation_.axes[i];
      inner /= taps;
      const Tap tap = table.empty() ? Tap{index[i] * strides[i], 1}
                                    : table[index[i] * taps + choice / inner % taps];
      product = {product.offset + tap.offset, product.weight * tap.weight};
    }
    return product;
  }

  /// For channels that are as evenly spaced as the input's.
  void sum_taps(const Frame& frame, Corner corner, Tile tile, float* out) const {
    alignas(64) float loaded[kTileSize];
    const auto zero_point = static_cast<float>(operation_.zero_point);
    for (std::int64_t choice = 0; choice < choices_; ++choice) {
      TileAddress from{frame.buffers[input_.buffer], input_.type, input_.stride.channels};
      std::array<float, kTileRows> weights{};
      Pixel pixel(corner.pixel, size_);
      for (std::int64_t row = 0; row < tile.rows; ++row, pixel.advance()) {
        const Tap tap = tap_at(corner.channel, pixel.at, choice);
        from.row_offsets[row] = input_.offset + pixel.sample * input_.stride.batch + tap.offset;
        weights[row] = tap.weight;
      }
      kernels_.load(tile, from, choices_ == 1 ? out : loaded);
      for (std::int64_t row = 0; row < tile.rows; ++row) {
        float* sums = out + row * kTileChannels;
        const float* x = loaded + row * kTileChannels;
        if (choice == 0 && (choices_ > 1 || weights[row] == 0))
          std::fill_n(sums, tile.channels, weights[row] == 0 ? operation_.fill : 0);
        if (choices_ == 1 || weights[row] == 0) continue;
        for (std::int64_t i = 0; i < tile.channels; ++i)
          sums[i] += weights[row] * (x[i] - zero_point);
      }
    }
  }

  const plan::Resampling& operation_;
  plan::Spatial size_;
  std::int64_t choices_ = operation_.choices();
};

bool treats_channels_alike(const plan::Step& step) {
  if (const auto* affine = std::get_if<plan::Affine>(&step))
    return affine->scale.size() == 1 && affine->bias.size() == 1;
  if (const auto* leak = std::get_if<plan::Leak>(&step)) return leak->slope.size() == 1;
  if (const auto* constant = std::get_if<plan::Constant>(&step)) return constant->value.size() == 1;
  const auto* divide = std::get_if<plan::Divide>(&step);
  return divide == nullptr || divide->divisor.size() == 1;
}

void swap_channels_and_width(plan::View& view) {
  std::swap(view.extent.channels, view.extent.spatial[2]);
  std::swap(view.stride.channels, view.stride.spatial[2]);
}

}  // namespace

bool runs_as_depthwise(const plan::Convolution& conv) {
  return conv.groups > 1 && conv.groups == conv.filters() && conv.channels_per_group() == 1 &&
         (!is_integer_code(conv.operand_type) ||
          plan::volume(conv.window.kernel) <= plan::kMostExactTaps);
}

std::unique_ptr<const Routine> make_depthwise(const plan::Stage& stage,
                                              const plan::Convolution& conv,
                                              const Kernels& kernels) {
  return std::make_unique<Depthwise>(stage, conv, kernels);
}

std::unique_ptr<const Routine> make_pooling(const plan::Stage& stage, const plan::Pooling& pool,
                                            const Kernels& kernels) {
  return std::make_unique<Pooling>(stage, pool, kernels);
}

std::unique_ptr<const Routine> make_resampling(const plan::Stage& stage, const Kernels& kernels) {
  return std::make_unique<Resampling>(stage, kernels);
}

std::unique_ptr<const Routine> make_pointwise(const plan::Stage& stage, const Kernels& kernels) {
  // An image's three channels would leave most of a vector idle, so vectors run along its width.
  const plan::View& input = stage.input;
  const std::vector<plan::Step>& steps = stage.epilogue.steps;
  plan::Stage arranged = stage;
  if (input.stride.spatial[2] == 1 && input.extent.spatial[2] > input.extent.channels &&
      std::all_of(steps.begin(), steps.end(), treats_channels_alike)) {
    swap_channels_and_width(arranged.input);
    for (plan::View& operand : arranged.operands) swap_channels_and_width(operand);
    for (plan::View& output : arranged.outputs) swap_channels_and_width(output);
  }
  return std::make_unique<Pointwise>(arranged, kernels);
}

}  // namespace qfuse::cpu
