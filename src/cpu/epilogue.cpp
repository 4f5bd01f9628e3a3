#include "cpu/epilogue.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/elements.h"
#include "core/float8.h"
#include "core/overloaded.h"

namespace qfuse::cpu {
namespace {

using plan::Register;

std::vector<Register> inputs_of(const plan::Step& step) {
  std::vector<Register> inputs;
  plan::for_each_argument(step, [&](Register input) { inputs.push_back(input); });
  return inputs;
}

// The steps below are too rare in networks to be compiled for each instruction set.

void map(Tile tile, float* out, auto compute) {
  for (std::int64_t row = 0; row < tile.rows * kTileChannels; row += kTileChannels)
    for (std::int64_t i = row; i < row + tile.channels; ++i) out[i] = compute(i);
}

void apply(Tile tile, plan::Unary::Function function, const float* in, float* out) {
  using Function = plan::Unary::Function;
  const auto each = [&](auto of) { map(tile, out, [&](std::int64_t i) { return of(in[i]); }); };
  switch (function) {
    case Function::magnitude: return each([](float x) { return std::abs(x); });
    case Function::square_root: return each([](float x) { return std::sqrt(x); });
    case Function::sign: return each([](float x) { return x > 0 ? 1 : x < 0 ? -1 : x; });
    case Function::floor: return each([](float x) { return std::floor(x); });
    case Function::ceil: return each([](float x) { return std::ceil(x); });
    case Function::nearest: return each([](float x) { return std::rint(x); });
    case Function::truncate: return each([](float x) { return std::trunc(x); });
    case Function::exp: return each([](float x) { return std::exp(x); });
    case Function::log: return each([](float x) { return std::log(x); });
    case Function::expm1: return each([](float x) { return std::expm1(x); });
    case Function::log1p: return each([](float x) { return std::log1p(x); });
    case Function::sin: return each([](float x) { return std::sin(x); });
    case Function::cos: return each([](float x) { return std::cos(x); });
    case Function::tan: return each([](float x) { return std::tan(x); });
    case Function::asin: return each([](float x) { return std::asin(x); });
    case Function::acos: return each([](float x) { return std::acos(x); });
    case Function::atan: return each([](float x) { return std::atan(x); });
    case Function::sinh: return each([](float x) { return std::sinh(x); });
    case Function::cosh: return each([](float x) { return std::cosh(x); });
    case Function::asinh: return each([](float x) { return std::asinh(x); });
    case Function::acosh: return each([](float x) { return std::acosh(x); });
    case Function::atanh: return each([](float x) { return std::atanh(x); });
  }
}

void apply(Tile tile, plan::Binary::Function function, const float* first, const float* second,
           float* out) {
  using Function = plan::Binary::Function;
  const auto each = [&](auto of) {
    map(tile, out, [&](std::int64_t i) { return static_cast<float>(of(first[i], second[i])); });
  };
  switch (function) {
    case Function::minimum:
      return each([](float x, float y) { return std::isnan(x) || x < y ? x : y; });
    case Function::maximum:
      return each([](float x, float y) { return std::isnan(x) || x > y ? x : y; });
    case Function::remainder: return each([](float x, float y) { return std::fmod(x, y); });
    case Function::power: return each([](float x, float y) { return std::pow(x, y); });
    case Function::equal: return each(std::equal_to{});
    case Function::less: return each(std::less{});
    case Function::less_or_equal: return each(std::less_equal{});
  }
}

void select(Tile tile, const float* condition, const float* x, const float* y, float* out) {
  map(tile, out, [&](std::int64_t i) { return condition[i] != 0 ? x[i] : y[i]; });
}

bool any_overflows_half(Tile tile, const float* x) {
  int count = 0;
  for (std::int64_t row = 0; row < tile.rows; ++row, x += kTileChannels)
#pragma omp simd reduction(+ : count)
    for (std::int64_t i = 0; i < tile.channels; ++i) count += overflows_half(x[i]) ? 1 : 0;
  return count > 0;
}

}  // namespace

TileAddress tile_address(const plan::View& view, const Frame& frame, Corner corner,
                         std::int64_t rows) {
  TileAddress address;
  address.data = frame.buffers[view.buffer];
  address.type = view.type;
  address.channel_stride = view.stride.channels;
  if (view.has_pixel_pitch()) {
    const std::int64_t pitch = view.pixel_pitch();
    for (std::int64_t row = 0; row < rows; ++row)
      address.row_offsets[row] = view.offset + (corner.pixel + row) * pitch + corner.channel;
  } else {
    Pixel pixel(corner.pixel, view.extent.spatial);
    for (std::int64_t row = 0; row < rows; ++row, pixel.advance())
      address.row_offsets[row] = view.index(pixel.sample, corner.channel, pixel.at);
  }
  return address;
}

TileEpilogue::TileEpilogue(const plan::Stage& stage, const Kernels& kernels)
    : kernels_(&kernels),
      operands_(stage.operands),
      outputs_(stage.outputs),
      epilogue_(stage.epilogue) {
  const auto expand = [&](std::vector<float>& values) {
    const std::int64_t channels = values.size() > 1 ? outputs_.front().extent.channels : 0;
    values.resize(channels + kTileChannels, float{values.back()});
  };
  for (plan::Step& step : epilogue_.steps) {
    if (auto* divide = std::get_if<plan::Divide>(&step)) expand(divide->divisor);
    if (auto* constant = std::get_if<plan::Constant>(&step)) expand(constant->value);
    if (auto* leak = std::get_if<plan::Leak>(&step)) expand(leak->slope);
    if (auto* affine = std::get_if<plan::Affine>(&step)) {
      expand(affine->scale);
      expand(affine->bias);
    }
  }
  // The store rounds too, and can then tell an overflow from an infinity.
  for (std::size_t i = 0; i < epilogue_.results.size(); ++i)
    if (const auto* round = std::get_if<plan::Round>(&epilogue_.steps[epilogue_.results[i]]);
        round && round->type == DType::f16 && plan::checks_overflow(outputs_[i]))
      epilogue_.results[i] = round->x;
  assign_tiles();
}

void TileEpilogue::assign_tiles() {
  const std::vector<plan::Step>& steps = epilogue_.steps;
  std::vector<std::size_t> last_use(steps.size());
  for (std::size_t step = 0; step < steps.size(); ++step)
    for (const Register input : inputs_of(steps[step])) last_use[input] = step;
  for (const Register result : epilogue_.results) last_use[result] = steps.size();

  for (std::size_t step = 0; step < steps.size(); ++step) {
    const std::vector<Register> inputs = inputs_of(steps[step]);
    const auto spent = std::find_if(inputs.begin(), inputs.end(),
                                    [&](Register input) { return last_use[input] == step; });
    tile_of_.push_back(spent == inputs.end() ? tiles_++ : tile_of_[*spent]);
  }
}

void TileEpilogue::run(const Frame& frame, Corner corner, Tile tile) const {
  const Kernels& kernels = *kernels_;
  const auto at = [&](std::size_t index) { return source(frame) + tile_of_[index] * kTileSize; };
  const auto of_tile = [&](const std::vector<float>& values) {
    return values.data() + (std::ssize(values) > kTileChannels ? corner.channel : 0);
  };

  for (std::size_t index = 1; index < epilogue_.steps.size(); ++index) {
    float* out = at(index);
    const Overloaded run_step{
        [](const plan::Source&) {},
        [&](const plan::Load& step) {
          kernels.load(tile, tile_address(operands_[step.operand], frame, corner, tile.rows), out);
        },
        [&](const plan::Affine& step) {
          kernels.affine(tile, at(step.x), of_tile(step.scale), of_tile(step.bias), out);
        },
        [&](const plan::ScaledSum& step) {
          kernels.scaled_sum(tile, at(step.x), step.scale, at(step.y), out);
        },
        [&](const plan::Divide& step) {
          kernels.divide(tile, at(step.x), of_tile(step.divisor), out);
        },
        [&](const plan::Activate& step) { kernels.activate(tile, at(step.x), step.function, out); },
        [&](const plan::Multiply& step) { kernels.product(tile, at(step.x), at(step.y), out); },
        [&](const plan::Quotient& step) { kernels.quotient(tile, at(step.x), at(step.y), out); },
        [&](const plan::Clamp& step) {
          kernels.clamp(tile, at(step.x), step.lowest, step.highest, out);
        },
        [&](const plan::Leak& step) { kernels.leak(tile, at(step.x), of_tile(step.slope), out); },
        [&](const plan::Curve& step) {
          kernels.curve(tile, at(step.x), step.function, step.gain, out);
        },
        [&](const plan::Power& step) { kernels.power(tile, at(step.x), step.exponent, out); },
        [&](const plan::Constant& step) {
          map(tile, out, [&](std::int64_t i) { return of_tile(step.value)[i % kTileChannels]; });
        },
        [&](const plan::Unary& step) { apply(tile, step.function, at(step.x), out); },
        [&](const plan::Binary& step) { apply(tile, step.function, at(step.x), at(step.y), out); },
        [&](const plan::Select& step) {
          select(tile, at(step.condition), at(step.x), at(step.y), out);
        },
        [&](const plan::Round& step) {
          const float* x = at(step.x);
          if (is_float8(step.type))
            map(tile, out, [&](std::int64_t i) { return round_to_float8(step.type, x[i]); });
          else
            kernels.round(tile, x, step.type, step.zero_point, out);
        }};
    std::visit(run_step, epilogue_.steps[index]);
  }
  for (std::size_t output = 0; output < outputs_.size(); ++output) {
    const float* result = at(epilogue_.results[output]);
    if (plan::checks_overflow(outputs_[output]) && any_overflows_half(tile, result))
      *frame.fault = plan::Fault::overflow;
    kernels.store(tile, result, tile_address(outputs_[output], frame, corner, tile.rows));
  }
}

}  // namespace qfuse::cpu
