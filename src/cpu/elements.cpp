// Layers that address their inputs element by element: plan::Gather, plan::Integers, and a
// plan::Resampling of long integers.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "core/elements.h"
#include "core/math.h"
#include "cpu/epilogue.h"
#include "cpu/integers.h"
#include "cpu/routine.h"

namespace qfuse::cpu {
namespace {

template <class Integer>
std::int64_t saturated(float x) {
  using Limits = std::numeric_limits<Integer>;
  constexpr auto kLowest = static_cast<float>(Limits::min());
  if (std::isnan(x)) return 0;
  return x >= -kLowest ? Limits::max() : static_cast<Integer>(std::max(x, kLowest));
}

std::int64_t power(std::int64_t base, std::int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  std::uint64_t result = 1;
  auto square = static_cast<std::uint64_t>(base);
  for (auto bits = static_cast<std::uint64_t>(exponent); bits != 0; bits /= 2, square *= square)
    if (bits % 2 != 0) result *= square;
  return static_cast<std::int64_t>(result);
}

bool is_index(std::int64_t index, std::int64_t extent) {
  return extent > 0 && index >= -extent && index < extent;
}

std::int64_t compute(plan::Integers::Function function, std::int64_t a, std::int64_t b,
                     std::int64_t c) {
  using Function = plan::Integers::Function;
  // Only unsigned arithmetic wraps around.
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  const auto wrapped = [](std::uint64_t value) { return static_cast<std::int64_t>(value); };
  const auto remainder = [&] { return b == 0 || b == -1 ? 0 : a % b; };
  switch (function) {
    case Function::copy: return a;
    case Function::magnitude: return a < 0 ? wrapped(-x) : a;
    case Function::sign: return std::clamp<std::int64_t>(a, -1, 1);
    case Function::add: return wrapped(x + y);
    case Function::subtract: return wrapped(x - y);
    case Function::multiply: return wrapped(x * y);
    case Function::divide: return b == 0 || b == -1 ? wrapped(x * y) : a / b;
    case Function::remainder: return remainder();
    case Function::modulo: return remainder() + (remainder() != 0 && (a < 0) != (b < 0) ? b : 0);
    case Function::power: return power(a, b);
    case Function::minimum: return std::min(a, b);
    case Function::maximum: return std::max(a, b);
    case Function::clamp: return std::min(std::max(a, b), c);
    case Function::equal: return a == b ? 1 : 0;
    case Function::less: return a < b ? 1 : 0;
    case Function::less_or_equal: return a <= b ? 1 : 0;
    case Function::select: return a != 0 ? b : c;
    case Function::both_bits: return a & b;
    case Function::either_bit: return a | b;
    case Function::only_one_bit: return a ^ b;
    case Function::shift_left: return y < 64 ? a << y : 0;
    case Function::shift_right: return a >> std::min<std::uint64_t>(y, 63);
    case Function::check_range: return std::min(std::max(a, b), c);
    case Function::check_index:
    case Function::check_place:
      if (c != 0 && is_index(a, b)) return a < 0 ? a + b : a;
      return function == Function::check_index ? 0 : -1;
  }
  return 0;
}

bool fails_check(plan::Integers::Function function, std::int64_t a, std::int64_t b,
                 std::int64_t c) {
  if (function == plan::Integers::Function::check_range) return a < b || a > c;
  return c != 0 && !is_index(a, b);
}

class Elements final : public Routine {
 public:
  Elements(const plan::Stage& stage, const Kernels& kernels)
      : stage_(stage), epilogue_(stage, kernels) {}

  std::string_view family() const override {
    if (std::holds_alternative<plan::Resampling>(stage_.operation)) return "resampling";
    return std::holds_alternative<plan::Gather>(stage_.operation) ? "gather" : "integers";
  }

  std::int64_t scratch_bytes() const override { return epilogue_.scratch_bytes(); }

  void run(const Frame& frame) const override {
    const plan::Axes& extent = stage_.outputs.front().extent;
    const std::int64_t pixels = frame.samples * plan::volume(extent.spatial);
    const std::int64_t across = ceil_div(extent.channels, kTileChannels);
    frame.work->share(ceil_div(pixels, kTileRows) * across, frame.threads, [&](std::int64_t unit) {
      const Corner corner{unit / across * kTileRows, unit % across * kTileChannels};
      const Tile tile{std::min(kTileRows, pixels - corner.pixel),
                      std::min(kTileChannels, extent.channels - corner.channel)};
      if (const auto* gather = std::get_if<plan::Gather>(&stage_.operation))
        run_tile(*gather, frame, corner, tile);
      else if (const auto* tables = std::get_if<plan::Resampling>(&stage_.operation))
        run_tile(*tables, frame, corner, tile);
      else
        run_tile(std::get<plan::Integers>(stage_.operation), frame, corner, tile);
    });
  }

 private:
  /// Calls `use` with the coordinates of each element, and its index in the tile.
  void for_each_element(Corner corner, Tile tile, auto use) const {
    Pixel pixel(corner.pixel, stage_.outputs.front().extent.spatial);
    for (std::int64_t row = 0; row < tile.rows; ++row, pixel.advance())
      for (std::int64_t i = 0; i < tile.channels; ++i)
        use(plan::Axes{pixel.sample, corner.channel + i, pixel.at}, row * kTileChannels + i);
  }

  void run_tile(const plan::Integers& integers, const Frame& frame, Corner corner,
                Tile tile) const {
    for_each_element(corner, tile, [&](const plan::Axes& at, std::int64_t) {
      std::array<std::int64_t, 2> others{};
      for (std::size_t i = 0; i < stage_.operands.size(); ++i)
        others[i] = read_integer(frame, stage_.operands[i], at);
      const std::int64_t first = read_integer(frame, stage_.input, at);
      if (integers.divides() && others[0] == 0) *frame.fault = plan::Fault::zero_divisor;
      if (integers.checks() && fails_check(integers.function, first, others[0], others[1]))
        *frame.fault = plan::Fault::check;
      write_outputs(frame, stage_, at, compute(integers.function, first, others[0], others[1]));
    });
  }

  void run_tile(const plan::Resampling& tables, const Frame& frame, Corner corner,
                Tile tile) const {
    const plan::View& input = stage_.input;
    for_each_element(corner, tile, [&](const plan::Axes& at, std::int64_t) {
      std::int64_t index = input.offset + at.batch * input.stride.batch;
      for (plan::Axis axis = 1; axis < plan::kAxisCount; ++axis) {
        const std::vector<plan::Resampling::Tap>& table = tables.axes[axis - 1].table;
        const std::int64_t place = along(at, axis);
        if (!table.empty() && table[place].weight == 0)
          return write_outputs(frame, stage_, at, tables.integer_fill);
        index += table.empty() ? place * along(input.stride, axis) : table[place].offset;
      }
      write_outputs(frame, stage_, at,
                    read_integer(frame.buffers[input.buffer], input.type, index));
    });
  }

  void run_tile(const plan::Gather& gather, const Frame& frame, Corner corner, Tile tile) const {
    const plan::View& input = stage_.input;
    const bool keeps_bits = plan::is_long_integer(input.type);
    float* source = TileEpilogue::source(frame);
    for_each_element(corner, tile, [&](const plan::Axes& at, std::int64_t in_tile) {
      plan::Axes from = at;
      for (plan::Axis axis = 1; axis < plan::kAxisCount; ++axis) {
        const std::int64_t extent = along(input.extent, axis);
        std::int64_t& coordinate = along(from, axis);
        if (axis == gather.indexed_axis) {
          coordinate = read_integer(frame, stage_.operands.front(), at);
          if (!is_index(coordinate, extent)) *frame.fault = plan::Fault::index;
        }
        if (coordinate < 0 || coordinate >= extent)
          coordinate = (coordinate % extent + extent) % extent;
      }
      if (keeps_bits)
        write_outputs(frame, stage_, at, read_integer(frame, input, from));
      else
        source[in_tile] = read_float(frame, input, from);
    });
    if (!keeps_bits) epilogue_.run(frame, corner, tile);
  }

  const plan::Stage& stage_;
  TileEpilogue epilogue_;
};

}  // namespace

void load_integers(Tile tile, const TileAddress& from, float* out) {
  for (std::int64_t row = 0; row < tile.rows; ++row)
    for (std::int64_t i = 0; i < tile.channels; ++i)
      out[row * kTileChannels + i] = static_cast<float>(
          read_integer(from.data, from.type, from.row_offsets[row] + i * from.channel_stride));
}

void store_integers(Tile tile, const float* x, const TileAddress& to) {
  const auto convert = to.type == DType::i32 ? saturated<std::int32_t> : saturated<std::int64_t>;
  for (std::int64_t row = 0; row < tile.rows; ++row)
    for (std::int64_t i = 0; i < tile.channels; ++i)
      write_integer(to.data, to.type, to.row_offsets[row] + i * to.channel_stride,
                    convert(x[row * kTileChannels + i]));
}

void store_doubles(Tile tile, const float* x, const TileAddress& to) {
  for (std::int64_t row = 0; row < tile.rows; ++row)
    for (std::int64_t i = 0; i < tile.channels; ++i)
      static_cast<double*>(to.data)[to.row_offsets[row] + i * to.channel_stride] =
          x[row * kTileChannels + i];
}

std::unique_ptr<const Routine> make_elements(const plan::Stage& stage, const Kernels& kernels) {
  return std::make_unique<Elements>(stage, kernels);
}

}  // namespace qfuse::cpu
