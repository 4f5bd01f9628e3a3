#include "images/frames.h"

#include "core/error.h"
#include "core/frames.h"
#include "core/math.h"
#include "expand/operators/definitions.h"
#include "graph/bind.h"
#include "images/image_input.h"
#include "images/metadata.h"

namespace qfuse::images {
namespace {

using graph::Composite;
using graph::Graph;
using graph::ValueId;

const expand::Definition& definition() { return *expand::find_definition("qfuse", "FitFrame"); }

const Composite* fitting_of(const Graph& model, ValueId input) {
  for (const graph::Use use : model.uses(input)) {
    const auto* op = std::get_if<Composite>(&model.node(use.node).op);
    if (op && op->domain == definition().domain && op->signature.name == definition().name)
      return op;
  }
  return nullptr;
}

const graph::Port* find_input(const Graph& model, const std::string& name) {
  for (const graph::Port& port : model.inputs())
    if (model.name(port.value) == name) return &port;
  return nullptr;
}

/// A copy of the model in which `input` is declared as `frames` and passes through `fitting`.
Graph with_fitting(const Graph& model, ValueId input, const graph::DeclaredShape& frames,
                   const Composite& fitting) {
  const std::string& name = model.name(input);
  if (model.is_output(input)) fail("'{}' is also an output, so it cannot take frames", name);
  Graph framed;
  framed.metadata() = model.metadata();
  std::vector<std::optional<ValueId>> copies(model.value_limit());
  const auto copy_of = [&](ValueId value) {
    std::optional<ValueId>& copy = copies[index_of(value)];
    if (!copy) copy = framed.add_constant(model.name(value), *model.constant(value));
    return *copy;
  };
  for (const auto& [value, declared] : model.inputs())
    copies[index_of(value)] =
        value == input ? framed.add_input(name, DType::u8, frames)
                       : framed.add_input(model.name(value), model.type(value), declared);

  std::string result = name;
  const auto append = [&](graph::Op op) {
    do result += '#';
    while (model.find_value(result));
    copies[index_of(input)] =
        framed.add_node(name + " from frames", std::move(op), {copy_of(input)}, result);
  };
  append(fitting);
  append(graph::Part{.is_run_time = true});
  if (model.type(input) != DType::f32) append(graph::Cast{model.type(input)});

  for (const graph::NodeId id : model.nodes()) {
    const graph::Node& node = model.node(id);
    std::vector<ValueId> inputs;
    for (const ValueId value : node.inputs) inputs.push_back(copy_of(value));
    copies[index_of(model.output(id))] =
        framed.add_node(node.name, node.op, inputs, model.name(model.output(id)), node.absorbed);
  }
  for (const auto& [value, declared] : model.outputs()) framed.add_output(copy_of(value), declared);
  return framed;
}

Composite fitting_for(const ImageInput& image, DType type, const PortFormat& format) {
  const ImageOptions& options = image.options();
  std::vector<float> scale;
  std::vector<float> bias;
  for (std::int64_t channel = 0; channel < image.channels(); ++channel) {
    const float deviation = options.deviation[channel % options.deviation.size()];
    scale.push_back(options.white / 255 / deviation);
    // A cast to uint8 drops the fraction.
    bias.push_back(type == DType::u8 ? 0.5F
                                     : -options.mean[channel % options.mean.size()] / deviation);
  }
  return {.signature = {definition().name, 0, SIZE_MAX, SIZE_MAX},
          .domain = definition().domain,
          .attributes = {{"pixels", std::string(name_of(format.pixels.value()))},
                         {"width", format.frame_width},
                         {"fit", std::string(name_of(options.fit.value()))},
                         {"size", Shape{options.height.value(), options.width.value()}},
                         {"channels", image.channels() == 1 ? "grey"
                                      : options.bgr         ? "bgr"
                                                            : "rgb"},
                         {"scale", scale},
                         {"bias", bias},
                         {"channels_last", std::int64_t{image.has_channels_last()}},
                         {"drops_batch", std::int64_t{!image.has_batch()}}},
          .has_input = {true},
          .has_output = {true}};
}

}  // namespace

FramedModel with_frames(const Graph& model, const std::string& input, const PortFormat& format,
                        const ImageOptions& options) {
  graph::check_input_name(model, input);
  const graph::Port& port = *find_input(model, input);
  const PixelFormat pixels = format.pixels.value();
  if (format != PortFormat{.pixels = pixels, .frame_width = format.frame_width} ||
      format.frame_width < 0)
    fail("the format of '{}': frames take no type, layout, scale or negative width", input);
  if (fitting_of(model, port.value))
    fail("'{}' takes frames already; to change how, build from the ONNX model", input);
  const ImageInput image(model, port, options, model.metadata());
  if (image.channels() == 4) fail("'{}' has four channels; frames give one or three", input);

  const graph::Dimension batch = !image.has_batch() ? graph::Dimension{1}
                                 : port.declared    ? port.declared->front()
                                                    : graph::Dimension{};
  std::vector<graph::Dimension> frames{batch, {}, {}};
  const std::int64_t height = image.options().height.value();
  const std::int64_t width = image.options().width.value();
  Shape usual{batch.extent.value_or(1), height, width};
  if (is_nv12(pixels)) usual = {usual[0], ceil_div(height, 2) * 3, round_up(width, 2)};
  if (format.frame_width > 0) {
    usual[2] = format.frame_width * (is_nv12(pixels) ? 1 : 3);
  } else if (!is_nv12(pixels)) {
    frames.push_back({3});
    usual.push_back(3);
  }

  return {
      with_fitting(model, port.value, frames, fitting_for(image, model.type(port.value), format)),
      usual};
}

Graph with_frames_of(const Graph& framed, Graph model) {
  const ImageOptions earlier = recorded(framed.metadata());
  const ImageOptions newer = recorded(model.metadata());
  if (are_same(newer, {}) && !are_same(earlier, {})) record(earlier, model.metadata());
  for (const auto& [value, frames] : framed.inputs()) {
    const Composite* fitting = fitting_of(framed, value);
    const graph::Port* own = find_input(model, framed.name(value));
    if (!fitting || !own || fitting_of(model, own->value)) continue;
    if (!are_same(newer, {}) && !are_same(newer, earlier))
      fail(
          "the new model records other settings for images than those that the engine fits the "
          "frames of '{}' by\n  help: build the new model",
          framed.name(value));
    model = with_fitting(model, own->value, frames, *fitting);
  }
  return model;
}

std::optional<FrameInput> frame_input(const Graph& model, ValueId input) {
  const Composite* fitting = fitting_of(model, input);
  if (!fitting) return std::nullopt;
  FrameInput found{.photos = {.mean = {0}, .deviation = {1}}};
  for (const auto& [name, value] : fitting->attributes) {
    const auto* text = std::get_if<std::string>(&value);
    if (text && name == "pixels") found.format.pixels = find_pixel_format(*text);
    if (text && name == "fit") found.photos.fit = find_fit(*text);
    if (const auto* number = std::get_if<std::int64_t>(&value); number && name == "width")
      found.format.frame_width = *number;
    if (const auto* size = std::get_if<Shape>(&value); size && size->size() == 2) {
      found.photos.height = size->front();
      found.photos.width = size->back();
    }
  }
  found.photos.bgr = found.format.pixels == PixelFormat::bgr;
  return found;
}

}  // namespace qfuse::images
