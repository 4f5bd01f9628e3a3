#include "engine/staging.h"

#include <utility>

#include "engine/inputs.h"

namespace qfuse::engine {

const plan::Bindings& Staging::upload(const graph::Tensors& inputs) {
  const std::int64_t batch = batch_of(plan_, inputs);
  reserve(batch);
  bindings_.batch = batch;
  for (std::size_t index = 0; index < plan_.inputs.size(); ++index) {
    const plan::Port& port = plan_.inputs[index];
    backend_.upload(memory_[index].get(), in_type_of(port, inputs.at(port.name)).bytes());
  }
  return bindings_;
}

graph::Tensors Staging::download() const {
  graph::Tensors outputs;
  for (std::size_t index = 0; index < plan_.outputs.size(); ++index) {
    const plan::Port& port = plan_.outputs[index];
    Tensor tensor(port.type, shape_at(plan_, port, bindings_.batch));
    backend_.download(tensor.bytes(), bindings_.outputs[index]);
    outputs.emplace(port.name, std::move(tensor));
  }
  return outputs;
}

void Staging::reserve(std::int64_t batch) {
  if (batch <= capacity_) return;
  capacity_ = 0;  // in case an allocation fails
  memory_.clear();
  bindings_ = {};
  const auto allocate = [&](const plan::Port& port) {
    return memory_.emplace_back(backend_.allocate(plan_.bytes(port.buffer, batch))).get();
  };
  for (const plan::Port& port : plan_.inputs) bindings_.inputs.push_back(allocate(port));
  for (const plan::Port& port : plan_.outputs) {
    // No layer writes the padding of a layout.
    const std::vector<std::byte> zeros(plan_.bytes(port.buffer, batch));
    void* output = bindings_.outputs.emplace_back(allocate(port));
    if (!zeros.empty()) backend_.upload(output, zeros);
  }
  capacity_ = batch;
}

}  // namespace qfuse::engine
