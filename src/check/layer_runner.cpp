#include "check/layer_runner.h"

#include <algorithm>
#include <limits>

#include "core/elements.h"
#include "graph/infer.h"
#include "plan/ir/transfer.h"

namespace qfuse::check {
namespace {

using plan::View;

/// NaN, or a code far from the expected one.
Tensor poison_for(DType type, std::int64_t elements, const std::optional<Tensor>& expected) {
  if (graph::is_float(type) || is_float8(type))
    return from_floats(type, {elements},
                       std::vector(elements, std::numeric_limits<float>::quiet_NaN()));
  Tensor codes(type, {elements});
  if (expected) std::ranges::copy(expected->bytes(), codes.bytes().begin());
  for (std::byte& byte : codes.bytes()) byte ^= std::byte{0x80};
  return codes;
}

}  // namespace

LayerRunner::LayerRunner(const plan::Program& program, const plan::Backend& backend,
                         const graph::Tensors& inputs)
    : plan_(program.plan()), backend_(backend) {
  bindings_.batch =
      plan_.batch_is_dynamic ? inputs.at(plan_.inputs.front().name).shape().front() : plan_.batch;
  executor_ = program.make_executor(bindings_.batch, nullptr);
  for (const plan::Port& port : plan_.inputs) {
    bindings_.inputs.push_back(allocate(port));
    backend.upload(address(port.buffer), inputs.at(port.name).bytes());
  }
  for (const plan::Port& port : plan_.outputs) bindings_.outputs.push_back(allocate(port));
}

void LayerRunner::run(std::size_t layer) {
  executor_->enqueue_layer(layer, bindings_, backend_.stream());
}

Tensor LayerRunner::read(const View& view) const {
  return plan::gather(distinct_elements(view), download(view.buffer));
}

Tensor LayerRunner::read(const plan::Port& port, const Shape& shape) const {
  const std::vector<std::byte> bytes = download(port.buffer);
  Tensor elements(port.type, shape);
  if (bytes.size() == elements.bytes().size()) {
    std::ranges::copy(bytes, elements.bytes().begin());
    return elements;
  }
  // Its last axis is padded.
  const std::int64_t run = shape.back();
  const View runs =
      View::channels_last(0, port.type, {elements.size() / run, run}, port.shape.back());
  return plan::gather(runs, bytes).reshaped(shape);
}

void LayerRunner::write(const View& view, const Tensor& elements) {
  std::vector<std::byte> bytes = download(view.buffer);
  const Tensor converted = elements.type() == view.type
                               ? elements
                               : from_floats(view.type, elements.shape(), to_floats(elements));
  plan::scatter(converted, distinct_elements(view), bytes);
  backend_.upload(address(view.buffer), bytes);
}

void LayerRunner::copy(plan::BufferId buffer, const LayerRunner& from) {
  backend_.upload(address(buffer), from.download(buffer));
}

void LayerRunner::poison(const plan::Layer& layer, const View& output,
                         const std::optional<Tensor>& expected) {
  for (const View& operand : layer.operands())
    if (plan_.buffers[operand.buffer].role == plan::Buffer::Role::arena &&
        operand.buffer != output.buffer && address(operand.buffer) == address(output.buffer))
      return;
  const plan::Axes extent = distinct_elements(output).extent;
  const std::int64_t elements = extent.batch * extent.channels * plan::volume(extent.spatial);
  write(output, poison_for(output.type, elements, expected));
}

void* LayerRunner::allocate(const plan::Port& port) {
  const std::int64_t bytes = std::max<std::int64_t>(plan_.bytes(port.buffer, bindings_.batch), 1);
  return (ports_[port.buffer] = backend_.allocate(bytes)).get();
}

void* LayerRunner::address(plan::BufferId buffer) const {
  const auto port = ports_.find(buffer);
  return port == ports_.end() ? executor_->address(buffer) : port->second.get();
}

std::vector<std::byte> LayerRunner::download(plan::BufferId buffer) const {
  std::vector<std::byte> bytes(plan_.bytes(buffer, bindings_.batch));
  backend_.download(bytes, address(buffer));
  return bytes;
}

View LayerRunner::distinct_elements(View view) const {
  view.extent.batch = plan_.rows(view, bindings_.batch);
  if (view.stride.batch == 0) view.extent.batch = 1;
  if (view.stride.channels == 0) view.extent.channels = 1;
  for (std::size_t axis = 0; axis < view.extent.spatial.size(); ++axis)
    if (view.stride.spatial[axis] == 0) view.extent.spatial[axis] = 1;
  return view;
}

}  // namespace qfuse::check
