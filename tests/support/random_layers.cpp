#include "support/random_layers.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "core/elements.h"
#include "core/format.h"
#include "core/math.h"
#include "plan/fuse/match.h"
#include "plan/fuse/parallel.h"
#include "support/run_plan.h"

namespace qfuse::test {
namespace {

using plan::Axes;
using plan::Buffer;
using plan::Register;
using plan::View;

/// Standard deviation of uniformly random 8-bit codes.
constexpr double kCodeDeviation = 74;
/// Codes per standard deviation of an output, so that about 2% saturate.
constexpr float kOutputGain = 53.7F;

/// What to expect of one channel's values. An epilogue starts by normalising them.
struct Spread {
  double mean = 0;
  double deviation = 1;
};

/// The spread of random_inputs, less the zero point.
Spread spread_of(DType type, std::int32_t zero_point) {
  if (is_float8(type)) return {0, kFloat8Deviation};
  if (!is_integer_code(type)) return {};
  return {code_range(type).lowest + 127.5 - zero_point, kCodeDeviation};
}

plan::Window make_window(const plan::Spatial& input, const WindowCase& description) {
  plan::Window window{.input = input,
                      .kernel = description.kernel,
                      .stride = description.stride,
                      .dilation = description.dilation,
                      .pad_before = description.padding,
                      .pad_after = description.pad_after.value_or(description.padding)};
  for (std::size_t axis = 0; axis < input.size(); ++axis) {
    const std::int64_t room = input[axis] + window.pad_before[axis] + window.pad_after[axis] -
                              (window.kernel[axis] - 1) * window.dilation[axis] - 1;
    const std::int64_t stride = window.stride[axis];
    window.output[axis] = 1 + (description.ceil_mode ? ceil_div(room, stride) : room / stride);
  }
  return window;
}

View add_buffer(plan::Plan& plan, Buffer::Role role, DType type, const Layout& layout,
                const Axes& extent) {
  const auto id = static_cast<plan::BufferId>(plan.buffers.size());
  View view = View::channels_first(id, type, extent);
  if (!layout.channels_first) {
    const std::int64_t multiple = ceil_div(layout.pitch_alignment, size_of(type));
    const std::int64_t used = layout.channel_offset + extent.channels + layout.extra_pitch;
    view = View::channels_last(id, type, extent, round_up(used, multiple));
    view.offset = layout.channel_offset;
    if (layout.has_padding) view.padding = view.pixel_pitch() - view.offset - extent.channels;
  }
  view.value = formatted("tensor{}", id);
  plan.buffers.push_back({role, extent.batch * view.stride.batch * size_of(type)});
  const plan::Port port{view.value, type, {extent.batch, view.stride.batch}, id};
  if (role == Buffer::Role::input) plan.inputs.push_back(port);
  if (role == Buffer::Role::output) plan.outputs.push_back(port);
  return view;
}

class LayerMaker {
 public:
  LayerMaker(std::int64_t batch, bool dynamic_batch, std::uint32_t seed)
      : plan_{.batch = batch, .batch_is_dynamic = dynamic_batch}, random_(seed) {}

  void add_input(const TensorCase& input, const Axes& extent) {
    stage_.input = add_buffer(plan_, Buffer::Role::input, input.type, input.layout, extent);
  }

  void add_output(const TensorCase& output, const Axes& extent, Register result) {
    stage_.outputs.push_back(
        add_buffer(plan_, Buffer::Role::output, output.type, output.layout, extent));
    stage_.epilogue.results.push_back(result);
  }

  void add_weights(plan::Convolution& conv, const ConvCase& description) {
    const plan::Spatial& kernel = conv.window.kernel;
    const bool codes = is_integer_code(conv.operand_type);
    const DType type = codes ? description.weight_type : conv.operand_type;
    const Shape shape{description.filters, kernel[0], kernel[1], kernel[2],
                      description.channels / description.groups};
    const std::int32_t lowest = code_range(type).lowest;
    std::vector<float> values(element_count(shape));
    for (float& value : values) {
      const std::int32_t code = description.extreme_weights ? 255 * below(2) : below(256);
      value = codes ? static_cast<float>(lowest + code) : uniform(-1, 1);
    }
    conv.weights = from_floats(type, shape, values);
    if (description.weight_zero_points)
      for (std::int64_t filter = 0; filter < description.filters; ++filter)
        conv.weight_zero_points.push_back(lowest + 108 + below(41));
    for (std::int64_t i = 0; description.channel_zero_points && i < description.channels; ++i)
      conv.channel_zero_points.push_back(description.input.zero_point - 20 + below(41));
    if (description.channel_zero_points) conv.input_zero_point = 0;
  }

  void add_epilogue(const EpilogueCase& description, const Axes& extent,
                    const std::vector<Spread>& channels, Register source = 0) {
    plan::Epilogue& epilogue = stage_.epilogue;
    // As in a lowered network, a lone output's scale is part of the first step where it can be.
    const bool gain_is_folded = description.outputs.size() == 1 && !description.residual &&
                                !description.divide && is_quantized(description.outputs[0].type);
    Register x = epilogue.add(normalise(source, channels, gain_is_folded ? kOutputGain : 1));
    if (description.residual) x = add_residual(*description.residual, extent, x);
    if (description.relu) x = epilogue.add(plan::Activate{x, plan::Activation::relu});
    for (const TensorCase& output : description.outputs) {
      Register result = x;
      if (is_quantized(output.type)) {
        const float gain = kOutputGain * uniform(0.9F, 1.1F);
        if (description.divide)
          result = epilogue.add(plan::Divide{x, {1 / gain}});
        else if (!gain_is_folded)
          result = epilogue.add(plan::Affine{x, {gain}, {0}});
        result = epilogue.add(plan::Round{result, output.type, output.zero_point});
      }
      add_output(output, extent, result);
    }
  }

  /// Multiplies the input by a new arena buffer, with one element for each sample and channel.
  Register add_gate(DType type) {
    const Axes& extent = stage_.input.extent;
    View gate = add_buffer(plan_, Buffer::Role::arena, type, {.channels_first = true},
                           {extent.batch, extent.channels});
    gate.extent = extent;
    gate.stride.spatial = {0, 0, 0};
    return stage_.epilogue.add(plan::Multiply{0, load(gate)});
  }

  plan::Plan finish(plan::Operation operation) {
    stage_.name = "layer";
    stage_.operation = std::move(operation);
    plan_.layers.emplace_back(std::move(stage_));
    return std::move(plan_);
  }

 private:
  std::int32_t below(std::uint32_t end) { return static_cast<std::int32_t>(random_() % end); }
  float uniform(float low, float high) {
    return std::uniform_real_distribution<float>(low, high)(random_);
  }

  /// Some scales are negative, as after a BatchNorm with negative gammas.
  plan::Affine normalise(Register x, const std::vector<Spread>& channels, float gain) {
    plan::Affine affine{.x = x};
    for (const Spread& channel : channels) {
      const float sign = below(4) == 0 ? -1 : 1;
      const double scale = gain * sign * uniform(0.7F, 1.3F) / channel.deviation;
      affine.scale.push_back(static_cast<float>(scale));
      affine.bias.push_back(static_cast<float>(gain * uniform(-0.5F, 0.5F) - channel.mean * scale));
    }
    return affine;
  }

  Register load(const View& operand) {
    stage_.operands.push_back(operand);
    return stage_.epilogue.add(plan::Load{static_cast<std::int32_t>(stage_.operands.size() - 1)});
  }

  Register add_residual(const TensorCase& residual, const Axes& extent, Register sum) {
    plan::Epilogue& epilogue = stage_.epilogue;
    Register x =
        load(add_buffer(plan_, Buffer::Role::input, residual.type, residual.layout, extent));
    if (residual.zero_point != 0)
      x = epilogue.add(plan::Affine{x, {1}, {static_cast<float>(-residual.zero_point)}});
    const auto deviation = static_cast<float>(spread_of(residual.type, 0).deviation);
    return epilogue.add(plan::ScaledSum{x, uniform(0.4F, 0.6F) / deviation, sum});
  }

  plan::Plan plan_;
  plan::Stage stage_;
  std::mt19937 random_;
};

std::vector<Spread> spreads_of_sums(const plan::Convolution& conv, const Spread& input) {
  const std::vector<float> weights = to_floats(conv.weights);
  const std::int64_t terms = conv.weights.size() / conv.filters();
  std::vector<Spread> spreads;
  for (std::int64_t filter = 0; filter < conv.filters(); ++filter) {
    const double zero_point = conv.weight_zero_points.empty() ? 0 : conv.weight_zero_points[filter];
    double sum = 0;
    double squares = 0;
    for (std::int64_t term = 0; term < terms; ++term) {
      const double weight = weights[filter * terms + term] - zero_point;
      sum += weight;
      squares += weight * weight;
    }
    spreads.push_back({sum * input.mean, std::sqrt(std::max(squares, 0.01)) * input.deviation});
  }
  return spreads;
}

plan::Convolution make_convolution(LayerMaker& maker, const ConvCase& description) {
  plan::Convolution conv{.window = make_window(description.size, description.window),
                         .groups = description.groups,
                         .operand_type = description.input.type,
                         .input_zero_point = description.input.zero_point,
                         .allow_tf32 = description.allow_tf32};
  maker.add_weights(conv, description);
  return conv;
}

/// What an epilogue stores to its only output, less the zero point.
Spread spread_of(const EpilogueCase& epilogue) {
  const double gain = is_quantized(epilogue.outputs.front().type) ? kOutputGain : 1;
  return epilogue.relu ? Spread{0.4 * gain, 0.6 * gain} : Spread{0, gain};
}

void prepend_conversion(plan::Plan& plan, const ConvCase& description) {
  const DType type = description.input.type;
  plan::Stage conv = plan.layers.front().head();
  plan::Stage conversion{.name = "convert", .operation = plan::Pointwise{}, .input = conv.input};
  conv.input = add_buffer(plan, Buffer::Role::arena, type, {}, conv.input.extent);
  conversion.outputs = {conv.input};
  plan::Epilogue& epilogue = conversion.epilogue;
  Register x = 0;
  if (is_half(description.converts_through))
    x = epilogue.add(plan::Round{x, description.converts_through});
  if (is_quantized(type)) {
    x = epilogue.add(plan::Divide{x, {1 / kOutputGain}});
    x = epilogue.add(plan::Round{x, type, description.input.zero_point});
  }
  epilogue.results = {x};
  plan.layers = {plan::in_pipeline({conversion, conv})};
  plan.layers.front().name = conv.name;
}

/// The layer's output becomes the pool's.
void append_max_pool(plan::Plan& plan, const plan::Window& window) {
  plan::Layer layer = plan.layers.front();
  View& output = layer.stages.back().outputs.front();
  const View pooled = output;
  output = add_buffer(plan, Buffer::Role::arena, pooled.type, {},
                      {pooled.extent.batch, pooled.extent.channels, window.input});
  const plan::Stage pool{.name = "pool",
                         .operation = plan::Pooling{.window = window},
                         .input = output,
                         .outputs = {pooled},
                         .epilogue = {.results = {0}}};
  plan.layers = {plan::in_pipeline({layer, pool})};
  plan.layers.front().name = layer.name;
}

}  // namespace

plan::Plan random_convolution(const ConvCase& description) {
  LayerMaker maker(description.batch, description.dynamic_batch, description.seed);
  TensorCase stored = description.input;
  stored.type = description.converts_from.value_or(stored.type);
  maker.add_input(stored, {description.batch, description.channels, description.size});

  plan::Convolution conv = make_convolution(maker, description);
  Spread input = spread_of(conv.operand_type, description.input.zero_point);
  if (description.converts_from && is_quantized(conv.operand_type)) {
    input = {0, kOutputGain};
  }
  const plan::Window pool =
      make_window(conv.window.output, description.max_pool.value_or(WindowCase{}));
  maker.add_epilogue(description.epilogue, {description.batch, description.filters, pool.output},
                     spreads_of_sums(conv, input));
  plan::Plan plan = maker.finish(std::move(conv));
  if (stored.type != description.input.type) prepend_conversion(plan, description);
  if (description.max_pool) append_max_pool(plan, pool);
  return plan;
}

plan::Plan random_separable(const SeparableCase& description) {
  const ConvCase& first = description.depthwise;
  plan::Stage depthwise = random_convolution(first).layers.front().head();
  ConvCase second = first;
  second.channels = first.filters;
  second.filters = description.filters;
  second.groups = 1;
  second.size = depthwise.outputs.front().extent.spatial;
  second.window = {};
  second.input = first.epilogue.outputs.front();

  LayerMaker maker(first.batch, first.dynamic_batch, first.seed + 1);
  maker.add_input(first.input, depthwise.input.extent);
  const plan::Convolution pointwise = make_convolution(maker, second);
  maker.add_epilogue(description.epilogue, {first.batch, second.filters, second.size},
                     spreads_of_sums(pointwise, spread_of(first.epilogue)));
  plan::Plan plan = maker.finish(pointwise);
  plan::Stage last = plan.layers.front().head();
  last.input = depthwise.outputs.front() = add_buffer(plan, Buffer::Role::arena, second.input.type,
                                                      {}, depthwise.outputs.front().extent);
  plan.layers = {plan::in_pipeline({depthwise, last}, "separable")};
  return plan;
}

plan::Plan random_inverted_residual(const InvertedResidualCase& description) {
  const ConvCase& first = description.widening;
  const ConvCase second{.batch = first.batch,
                        .channels = first.filters,
                        .filters = first.filters,
                        .groups = first.filters,
                        .size = first.size,
                        .window = description.window,
                        .input = first.epilogue.outputs.front(),
                        .epilogue = description.depthwise,
                        .dynamic_batch = first.dynamic_batch,
                        .seed = first.seed + 1};
  plan::Plan plan = description.filters > 0
                        ? random_separable({second, description.filters, description.epilogue})
                        : random_convolution(second);
  prepend_convolution(plan, first);
  return plan;
}

void prepend_convolution(plan::Plan& plan, const ConvCase& description) {
  plan::Stage first = random_convolution(description).layers.front().head();
  plan::Layer& layer = plan.layers.front();
  View& between = layer.stages.front().input;
  // The new input takes the place of the old one, whose buffer now lies inside.
  plan.buffers[between.buffer].role = Buffer::Role::arena;
  first.input = add_buffer(plan, Buffer::Role::input, description.input.type,
                           description.input.layout, first.input.extent);
  plan.inputs.front() = plan.inputs.back();
  plan.inputs.pop_back();
  first.outputs = {between};
  layer = plan::in_pipeline({first, layer});
}

plan::Plan random_shortcut(const ConvCase& shortcut, const ConvCase& product) {
  plan::Plan plan = random_convolution(product);
  plan::Stage first = random_convolution(shortcut).layers.front().head();
  const View& residual = plan.layers.front().head().operands.front();
  plan.buffers[residual.buffer].role = Buffer::Role::arena;
  plan.inputs.pop_back();
  first.input = add_buffer(plan, Buffer::Role::input, shortcut.input.type, shortcut.input.layout,
                           first.input.extent);
  first.outputs = {residual};
  plan.layers = {plan::in_pipeline({first, plan.layers.front()})};
  return plan;
}

plan::Plan random_parallel(const ParallelCase& description) {
  ConvCase each = description.shared;
  plan::Plan plan{.batch = each.batch, .batch_is_dynamic = each.dynamic_batch};
  const auto add = [&](Buffer::Role role, const TensorCase& tensor, const Axes& extent) {
    return add_buffer(plan, role, tensor.type, tensor.layout, extent);
  };
  const View input = add(Buffer::Role::input, each.input, {each.batch, each.channels, each.size});
  std::vector<plan::Stage> branches;
  for (const auto& [filters, epilogue] : description.branches) {
    each.filters = filters;
    each.epilogue = epilogue;
    ++each.seed;
    plan::Stage& branch = branches.emplace_back(random_convolution(each).layers.front().head());
    const Axes extent = branch.outputs.front().extent;
    branch.input = input;
    if (epilogue.residual) branch.operands = {add(Buffer::Role::input, *epilogue.residual, extent)};
    branch.outputs.clear();
    for (const TensorCase& output : epilogue.outputs)
      branch.outputs.push_back(add(Buffer::Role::output, output, extent));
  }
  plan.layers = {plan::in_parallel(plan::apart(branches))};
  return plan;
}

plan::Plan random_chain(const ChainCase& description) {
  const ConvCase& head = description.head;
  plan::Plan plan{.batch = head.batch, .batch_is_dynamic = head.dynamic_batch};
  const auto add = [&](Buffer::Role role, const TensorCase& tensor, const Axes& extent) {
    return add_buffer(plan, role, tensor.type, tensor.layout, extent);
  };
  std::vector<ConvCase> cases;
  std::vector<plan::Stage> parts;
  const auto add_part = [&](const ConvCase& each, const View& input, const Spread& spread) {
    LayerMaker maker(each.batch, each.dynamic_batch, each.seed);
    plan::Convolution conv = make_convolution(maker, each);
    const Axes extent{each.batch, each.filters, conv.window.output};
    maker.add_epilogue(each.epilogue, extent, spreads_of_sums(conv, spread));
    plan::Stage part = maker.finish(std::move(conv)).layers.front().head();
    if (description.is_prologue && parts.empty())
      part = random_pointwise({each.batch, each.channels, each.size, each.input, each.epilogue})
                 .layers.front()
                 .head();
    part.input = input;
    if (each.epilogue.residual)
      part.operands = {add(Buffer::Role::input, *each.epilogue.residual, extent)};
    part.outputs.clear();
    for (const TensorCase& output : each.epilogue.outputs) {
      const bool stays_inside =
          part.outputs.empty() && std::ranges::count(description.unstored, std::ssize(parts)) > 0;
      part.outputs.push_back(
          add(stays_inside ? Buffer::Role::arena : Buffer::Role::output, output, extent));
    }
    cases.push_back(each);
    parts.push_back(std::move(part));
  };

  const View input = add(Buffer::Role::input, head.input, {head.batch, head.channels, head.size});
  const Spread of_input = spread_of(head.input.type, head.input.zero_point);
  add_part(head, input, of_input);
  for (const auto& [source, filters, epilogue] : description.links) {
    const View view = source < 0 ? input : parts[source].outputs.front();
    add_part({.batch = head.batch,
              .channels = view.extent.channels,
              .filters = filters,
              .size = view.extent.spatial,
              .input = source < 0 ? head.input : cases[source].epilogue.outputs.front(),
              .epilogue = epilogue,
              .seed = cases.back().seed + 1},
             view, source < 0 ? of_input : spread_of(cases[source].epilogue));
  }
  plan.layers = {plan::in_sequence(plan::apart(parts), "chain")};
  for (plan::Stage& stage : plan.layers.front().stages)
    for (View& output : stage.outputs)
      output.is_stored = plan.buffers[output.buffer].role != Buffer::Role::arena;
  return plan;
}

plan::Plan random_pooling(const PoolCase& description) {
  LayerMaker maker(description.batch, description.dynamic_batch, description.seed);
  const TensorCase& input = description.input;
  maker.add_input(input, {description.batch, description.channels, description.size});

  const bool average = description.kind == plan::Pooling::Kind::average;
  const plan::Pooling pool{.kind = description.kind,
                           .window = make_window(description.size, description.window),
                           .zero_point = average ? input.zero_point : 0,
                           .count_padding = description.count_padding};
  const Axes extent{description.batch, description.channels, pool.window.output};
  if (!average && !description.epilogue) {
    maker.add_output(input, extent, 0);
    return maker.finish(pool);
  }
  Spread spread = spread_of(input.type, pool.zero_point);
  if (average) spread.deviation /= std::sqrt(plan::volume(pool.window.kernel));
  maker.add_epilogue(description.epilogue.value_or(EpilogueCase{.outputs = {input}}), extent,
                     std::vector(description.channels, spread));
  return maker.finish(pool);
}

plan::Plan random_pointwise(const PointwiseCase& description) {
  LayerMaker maker(description.batch, description.dynamic_batch, description.seed);
  const Axes extent{description.batch, description.channels, description.size};
  maker.add_input(description.input, extent);
  maker.add_epilogue(description.epilogue, extent,
                     std::vector(description.channels, spread_of(description.input.type, 0)));
  return maker.finish(plan::Pointwise{});
}

plan::Plan random_pyramid(const PointwiseCase& description,
                          const std::vector<plan::Spatial>& reaches) {
  LayerMaker maker(description.batch, description.dynamic_batch, description.seed);
  const Axes extent{description.batch, description.channels, description.size};
  maker.add_input(description.input, extent);
  for (const TensorCase& output : description.epilogue.outputs) maker.add_output(output, extent, 0);
  plan::Plan plan = maker.finish(plan::Pointwise{});
  const plan::Stage all = plan.layers.front().head();
  std::vector<plan::Layer> pools;
  for (const plan::Spatial& reach : reaches) {
    const plan::Window window{.input = description.size,
                              .output = description.size,
                              .kernel = {1, 2 * reach[1] + 1, 2 * reach[2] + 1},
                              .pad_before = reach,
                              .pad_after = reach};
    pools.emplace_back(plan::Stage{.name = "pool",
                                   .operation = plan::Pooling{.window = window},
                                   .input = all.input,
                                   .outputs = {all.outputs[pools.size()]},
                                   .epilogue = {.results = {0}}});
  }
  plan.layers = {plan::in_sequence(pools)};
  return plan;
}

plan::Plan random_resampling(const ResamplingCase& description) {
  const PointwiseCase& layer = description.input;
  const View input = random_pointwise(layer).layers.front().head().input;
  const auto& [depth, height, width] = input.stride.spatial;
  const std::array strides{input.stride.channels, depth, height, width};
  std::array extents{layer.channels, layer.size[0], layer.size[1], layer.size[2]};

  std::mt19937 random(layer.seed);
  plan::Resampling operation{.zero_point = layer.input.zero_point, .fill = 5};
  for (std::size_t i = 0; i < extents.size(); ++i) {
    if (description.extents[i] == 0) continue;
    auto& [taps, table] = operation.axes[i];
    taps = description.taps[i];
    table.resize(taps * description.extents[i]);
    std::uniform_int_distribution<std::int64_t> index(0, extents[i] - 1);
    std::uniform_real_distribution<float> weight(0.2F, 0.8F);
    for (std::int64_t row = 0; row < description.extents[i]; ++row)
      for (std::int64_t tap = 0; tap < taps && random() % 8 != 0; ++tap)
        table[row * taps + tap] = {index(random) * strides[i], taps == 1 ? 1 : weight(random)};
    extents[i] = description.extents[i];
  }
  LayerMaker maker(layer.batch, layer.dynamic_batch, layer.seed);
  maker.add_input(layer.input, input.extent);
  maker.add_epilogue(layer.epilogue,
                     {layer.batch, extents[0], {extents[1], extents[2], extents[3]}},
                     std::vector(extents[0], spread_of(layer.input.type, 0)));
  return maker.finish(operation);
}

plan::Plan random_excitation(const ExcitationCase& description) {
  const std::int64_t batch = description.batch;
  const std::int64_t channels = description.channels;
  const Axes extent{batch, channels, description.size};
  const EpilogueCase gate{.outputs = {description.gate}};

  LayerMaker maker(batch, description.dynamic_batch, description.seed);
  maker.add_input(description.input, extent);
  const Register gated = maker.add_gate(description.gate.type);
  const Spread spread{0,
                      spread_of(description.input.type, 0).deviation * spread_of(gate).deviation};
  maker.add_epilogue(description.epilogue, extent, std::vector(channels, spread), gated);
  plan::Plan plan = maker.finish(plan::Pointwise{});
  const plan::Stage multiply = plan.layers.front().head();

  const auto product = [&](const TensorCase& input, std::int64_t length, std::int64_t filters,
                           const EpilogueCase& epilogue, std::uint32_t seed) {
    return random_convolution({.batch = batch,
                               .channels = length,
                               .filters = filters,
                               .input = input,
                               .epilogue = epilogue,
                               .seed = description.seed + seed});
  };
  const TensorCase averaged = description.averaged.value_or(description.input);
  const std::vector<plan::Plan> stages{
      random_pooling({.batch = batch,
                      .channels = channels,
                      .size = description.size,
                      .window = {.kernel = description.size},
                      .kind = plan::Pooling::Kind::average,
                      .input = averaged,
                      .epilogue = EpilogueCase{.outputs = {description.pooled}}}),
      product(description.pooled, channels, description.hidden,
              {.relu = true, .outputs = {description.activated}}, 1),
      product(description.activated, description.hidden, channels, gate, 2)};

  plan.layers.clear();
  View between = description.averaged
                     ? add_buffer(plan, Buffer::Role::input, averaged.type, averaged.layout, extent)
                     : multiply.input;
  for (const plan::Plan& stage : stages) {
    plan::Stage& layer = plan.layers.emplace_back(stage.layers.front()).stages.front();
    View& output = layer.outputs.front();
    layer.input = between;
    output = between =
        &stage == &stages.back()
            ? View::channels_first(multiply.operands.front().buffer, output.type, output.extent)
            : add_buffer(plan, Buffer::Role::arena, output.type, {}, output.extent);
  }
  plan.layers.emplace_back(multiply);
  return plan;
}

plan::Plan random_pooled_convolution(const ConvCase& description, bool keeps_codes) {
  plan::Plan plan = random_convolution(description);
  const View codes = plan.layers.front().head().outputs.front();
  if (!keeps_codes) {
    plan.buffers[codes.buffer].role = Buffer::Role::arena;
    plan.outputs.erase(plan.outputs.begin());
  }
  plan::Stage pool = random_pooling({.batch = description.batch,
                                     .channels = description.filters,
                                     .size = codes.extent.spatial,
                                     .window = {.kernel = codes.extent.spatial},
                                     .kind = plan::Pooling::Kind::average,
                                     .input = description.epilogue.outputs.front(),
                                     .epilogue = EpilogueCase{.outputs = {{DType::f32}}}})
                         .layers.front()
                         .head();
  pool.input = codes;
  pool.outputs = {
      add_buffer(plan, Buffer::Role::output, DType::f32, {}, pool.outputs.front().extent)};
  plan.layers.emplace_back(std::move(pool));
  return plan;
}

plan::Plan without_optional_fusions(plan::Plan plan) {
  plan.layers = plan::apart(plan.layers.front().stages);
  return plan;
}

}  // namespace qfuse::test
