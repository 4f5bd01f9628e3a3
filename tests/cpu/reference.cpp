#include "cpu/reference.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "core/elements.h"
#include "core/error.h"
#include "core/overloaded.h"
#include "plan/ir/transfer.h"

namespace qfuse::test {
namespace {

using plan::Spatial;

void for_each_point(const Spatial& size, const std::function<void(const Spatial&)>& use) {
  for (std::int64_t z = 0; z < size[0]; ++z)
    for (std::int64_t y = 0; y < size[1]; ++y)
      for (std::int64_t x = 0; x < size[2]; ++x) use({z, y, x});
}

/// Calls use(where it reads, is inside the input, is inside the padded input) for each tap.
void for_each_tap(const plan::Window& window, const Spatial& output,
                  const std::function<void(const Spatial&, bool, bool)>& use) {
  for_each_point(window.kernel, [&](const Spatial& tap) {
    Spatial at{};
    bool inside = true;
    bool inside_padding = true;
    for (int axis = 0; axis < 3; ++axis) {
      at[axis] = output[axis] * window.stride[axis] - window.pad_before[axis] +
                 tap[axis] * window.dilation[axis];
      inside = inside && at[axis] >= 0 && at[axis] < window.input[axis];
      inside_padding = inside_padding && at[axis] < window.input[axis] + window.pad_after[axis];
    }
    use(at, inside, inside_padding);
  });
}

float clamp(float x, float lowest, float highest) {
  if (x <= lowest) return lowest;
  return x > highest ? highest : x;
}

double curve(plan::Curve::Function function, double x) {
  const double softplus = std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
  using Function = plan::Curve::Function;
  switch (function) {
    case Function::logistic: return 1 / (1 + std::exp2(x));
    case Function::swish: return 2 * x / (1 + std::exp(-2 * x));
    case Function::tanh: return std::tanh(x);
    case Function::erf: return std::erf(x);
    case Function::gelu: return x * std::erfc(-x / std::sqrt(2)) / 2;
    case Function::gelu_tanh:
      return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    case Function::softplus: return softplus;
    case Function::mish: return x * std::tanh(softplus);
  }
  return NAN;
}

float round_to(const plan::Round& step, float x) {
  if (step.type == DType::f16) return half_to_float(float_to_half(x));
  if (std::isnan(x)) return 0;
  const CodeRange range = code_range(step.type);
  const double code = std::nearbyint(double{x}) + step.zero_point;
  return static_cast<float>(
      static_cast<int>(std::clamp<double>(code, range.lowest, range.highest)));
}

/// One element of a layer's output. Doubles hold sums of codes exactly.
struct Element {
  const std::vector<Tensor>& buffers;
  const plan::Stage& stage;
  std::int64_t sample;
  std::int64_t channel;
  Spatial at;

  double read(const plan::View& view, std::int64_t from_channel, const Spatial& from) const {
    return read_element(buffers[view.buffer].bytes().data(), view.type,
                        view.index(sample, from_channel, from));
  }

  float operator()(const plan::Convolution& conv) const {
    const std::int64_t channels = conv.channels_per_group();
    const std::int64_t first = channel / (conv.filters() / conv.groups) * channels;
    const double zero_point =
        conv.weight_zero_points.empty() ? 0 : conv.weight_zero_points[channel];
    const double input_zero_point =
        conv.channel_zero_points.empty() ? conv.input_zero_point : conv.channel_zero_points[first];
    const std::byte* weights = conv.weights.bytes().data();
    std::int64_t weight = channel * plan::volume(conv.window.kernel) * channels;
    double sum = 0;
    for_each_tap(conv.window, at, [&](const Spatial& from, bool inside, bool) {
      for (std::int64_t index = 0; inside && index < channels; ++index)
        sum += (read(stage.input, first + index, from) - input_zero_point) *
               (read_element(weights, conv.weights.type(), weight + index) - zero_point);
      weight += channels;
    });
    return static_cast<float>(sum);
  }

  float operator()(const plan::Pooling& pool) const {
    double largest = -std::numeric_limits<double>::infinity();
    double sum = 0;
    float count = 0;
    for_each_tap(pool.window, at, [&](const Spatial& from, bool inside, bool inside_padding) {
      if (inside || (inside_padding && pool.count_padding)) ++count;
      if (!inside) return;
      largest = std::max(largest, read(stage.input, channel, from));
      sum += read(stage.input, channel, from) - pool.zero_point;
    });
    return pool.kind == plan::Pooling::Kind::max ? static_cast<float>(largest)
                                                 : static_cast<float>(sum) / count;
  }

  float operator()(const plan::Pointwise&) const {
    return static_cast<float>(read(stage.input, channel, at));
  }

  float operator()(const auto&) const { bug("split the layer with without_optional_fusions"); }

  std::vector<float> registers() const {
    std::vector<float> r;
    const auto own = [&](const std::vector<float>& all) {
      return all[all.size() == 1 ? 0 : channel];
    };
    const Overloaded evaluate{
        [&](const plan::Source&) { return std::visit(*this, stage.operation); },
        [&](const plan::Load& step) {
          return static_cast<float>(read(stage.operands[step.operand], channel, at));
        },
        [&](const plan::Affine& step) {
          return std::fma(r[step.x], own(step.scale), own(step.bias));
        },
        [&](const plan::ScaledSum& step) { return std::fma(r[step.x], step.scale, r[step.y]); },
        [&](const plan::Divide& step) { return r[step.x] / own(step.divisor); },
        [&](const plan::Multiply& step) { return r[step.x] * r[step.y]; },
        [&](const plan::Quotient& step) { return r[step.x] / r[step.y]; },
        [&](const plan::Activate& step) {
          return clamp(r[step.x], 0, step.function == plan::Activation::relu ? HUGE_VALF : 1);
        },
        [&](const plan::Clamp& step) { return clamp(r[step.x], step.lowest, step.highest); },
        [&](const plan::Leak& step) {
          return r[step.x] < 0 ? r[step.x] * own(step.slope) : r[step.x];
        },
        [&](const plan::Curve& step) {
          return static_cast<float>(step.gain * curve(step.function, r[step.x]));
        },
        [&](const plan::Power& step) { return std::pow(r[step.x], step.exponent); },
        [&](const plan::Round& step) { return round_to(step, r[step.x]); },
        [](const auto&) -> float { bug("only graphs test this step"); }};
    for (const plan::Step& step : stage.epilogue.steps) r.push_back(std::visit(evaluate, step));
    return r;
  }
};

void run_layer(const plan::Stage& stage, std::int64_t samples, std::vector<Tensor>& buffers) {
  const plan::Axes& extent = stage.outputs.front().extent;
  for (std::int64_t sample = 0; sample < samples; ++sample)
    for (std::int64_t channel = 0; channel < extent.channels; ++channel)
      for_each_point(extent.spatial, [&](const Spatial& at) {
        const std::vector<float> registers =
            Element{buffers, stage, sample, channel, at}.registers();
        for (std::size_t index = 0; index < stage.outputs.size(); ++index) {
          const plan::View& view = stage.outputs[index];
          write_element(buffers[view.buffer].bytes().data(), view.type,
                        view.index(sample, channel, at), registers[stage.epilogue.results[index]]);
        }
      });
}

}  // namespace

std::vector<Tensor> run_reference(const plan::Plan& plan, const std::vector<Tensor>& inputs) {
  const std::int64_t batch = inputs.front().shape().front();
  std::vector<Tensor> buffers;
  for (plan::BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
    const bool constant = plan.buffers[id].role == plan::Buffer::Role::constant;
    buffers.push_back(constant ? plan.buffers[id].content
                               : Tensor(DType::u8, {plan.bytes(id, batch)}));
  }
  for (std::size_t port = 0; port < inputs.size(); ++port)
    buffers[plan.inputs[port].buffer] = inputs[port];

  for (const plan::Layer& layer : plan.layers) run_layer(layer.head(), batch, buffers);

  std::vector<Tensor> outputs;
  for (plan::View view : plan.layers.back().outputs()) {
    view.extent.batch = batch;
    outputs.push_back(plan::gather(view, buffers[view.buffer].bytes()));
  }
  return outputs;
}

}  // namespace qfuse::test
