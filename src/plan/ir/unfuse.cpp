#include "plan/ir/unfuse.h"

#include <utility>

#include "core/elements.h"
#include "plan/ir/branches.h"

namespace qfuse::plan {
namespace {

Layer max_pool_layer(const Window& window, const View& input, const View& output) {
  return {.name = "pool",
          .operation = Pooling{.window = window},
          .input = input,
          .outputs = {output},
          .epilogue = {.results = {0}}};
}

/// Takes the conversion of its input out of `conv`.
Layer take_conversion(Convolution& conv, const View& input, const View& output) {
  Layer layer{.name = "convert", .operation = Pointwise{}, .input = input, .outputs = {output}};
  Register x = 0;
  if (is_half(conv.input_passes_through))
    x = layer.epilogue.add(Round{x, std::exchange(conv.input_passes_through, DType::f32)});
  if (is_quantized(conv.operand_type)) {
    x = layer.epilogue.add(Divide{x, {std::exchange(conv.input_scale, 1)}});
    x = layer.epilogue.add(Round{x, conv.operand_type, conv.input_zero_point});
  }
  layer.epilogue.results = {x};
  return layer;
}

std::vector<Layer> unfuse_convolution(Layer layer, const AddTensor& add_tensor) {
  auto& conv = std::get<Convolution>(layer.operation);
  if (std::exchange(conv.gathers_moments, false)) layer.outputs.resize(1);
  if (std::exchange(conv.gathers_sums, false))
    layer.outputs.back() = add_tensor(
        summed_type(layer), {layer.input.extent.batch, conv.filters(), conv.window.output});
  std::vector<Layer> layers;
  if (layer.input.type != conv.operand_type) {
    const View converted = add_tensor(conv.operand_type, layer.input.extent);
    layers.push_back(take_conversion(conv, std::exchange(layer.input, converted), converted));
  }
  const std::optional<Window> window = std::exchange(conv.max_pool, std::nullopt);
  const View output = layer.outputs.front();
  if (window)
    layer.outputs = {
        add_tensor(output.type, {output.extent.batch, output.extent.channels, window->input})};
  layers.push_back(layer);
  if (window) layers.push_back(max_pool_layer(*window, layer.outputs.front(), output));
  return layers;
}

std::vector<Layer> unfuse_pair(Layer layer, const Separable& pair, const AddTensor& add_tensor) {
  const View between = add_tensor(
      pair.pointwise.operand_type,
      {layer.input.extent.batch, pair.depthwise.filters(), pair.depthwise.window.output});
  const Layer depthwise{.name = "depthwise",
                        .operation = pair.depthwise,
                        .input = std::exchange(layer.input, between),
                        .outputs = {between},
                        .epilogue = pair.middle};
  layer.operation = pair.pointwise;
  return {depthwise, layer};
}

std::vector<Layer> unfuse_pyramid(const Layer& layer, const Pyramid& pyramid) {
  const Spatial& size = layer.input.extent.spatial;
  std::vector<Layer> pools;
  for (const Spatial& reach : pyramid.reaches) {
    const Window window{.input = size,
                        .output = size,
                        .kernel = {1, 2 * reach[1] + 1, 2 * reach[2] + 1},
                        .pad_before = reach,
                        .pad_after = reach};
    pools.push_back(max_pool_layer(window, layer.input, layer.outputs[pools.size()]));
  }
  return pools;
}

}  // namespace

std::vector<Layer> unfuse(const Layer& layer, const AddTensor& add_tensor) {
  if (!layer.parts.empty()) return layer.parts;
  if (const auto* pair = std::get_if<Separable>(&layer.operation))
    return unfuse_pair(layer, *pair, add_tensor);
  if (const auto* pyramid = std::get_if<Pyramid>(&layer.operation))
    return unfuse_pyramid(layer, *pyramid);
  if (std::holds_alternative<Convolution>(layer.operation))
    return unfuse_convolution(layer, add_tensor);
  return {layer};
}

}  // namespace qfuse::plan
