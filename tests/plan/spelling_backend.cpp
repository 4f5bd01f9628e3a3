#include "plan/spelling_backend.h"

#include <map>

#include "check/sums.h"
#include "plan/ir/transfer.h"
#include "plan/ir/unfuse.h"
#include "plan/ir/walk.h"

namespace qfuse::test {
namespace {

using plan::Layer;

/// Layers that do what a fused layer's operation says. Its parts only lend their buffers.
std::vector<Layer> spelled_out(Layer layer) {
  if (plan::is_chain(layer)) return layer.parts;
  std::vector<Layer> layers;
  const auto inner = [&](plan::Operation operation, plan::Epilogue epilogue) {
    const plan::View output = layer.parts.at(layers.size()).outputs.front();
    layers.push_back({.operation = std::move(operation),
                      .input = std::exchange(layer.input, output),
                      .outputs = {output},
                      .epilogue = std::move(epilogue)});
  };
  const plan::Operation operation = layer.operation;
  if (const auto* pair = std::get_if<plan::Separable>(&operation)) {
    inner(pair->depthwise, pair->middle);
    layer.operation = pair->pointwise;
  } else if (const auto* block = std::get_if<plan::Excitation>(&operation)) {
    if (block->pool) inner(*block->pool, block->pooled);
    inner(block->reduce, block->hidden);
    inner(block->expand, block->gate);
    layer.operation = plan::Pointwise{};
    layer.input.extent = layer.outputs.front().extent;
    layer.input.stride.spatial = {0, 0, 0};
  }
  layers.push_back(std::move(layer));
  return layers;
}

/// Runs each layer as a CPU program of its own, over buffers that share no memory.
class SpellingExecutor final : public plan::Executor {
 public:
  SpellingExecutor(plan::Plan plan, std::int64_t batch) : plan_(std::move(plan)) {
    for (plan::BufferId id = 0; id < std::ssize(plan_.buffers); ++id) {
      if (plan_.buffers[id].role != plan::Buffer::Role::arena) continue;
      plan_.buffers[id].role = plan::Buffer::Role::output;
      plan_.outputs.push_back({.buffer = id});
      memory_[id] = cpu_->allocate(plan_.bytes(id, batch));
    }
  }

  void enqueue(const plan::Bindings& bindings, plan::Stream stream) override {
    for (std::size_t layer = 0; layer < plan_.layers.size(); ++layer)
      enqueue_layer(layer, bindings, stream);
  }

  void enqueue_layer(std::size_t layer, const plan::Bindings& ports, plan::Stream stream) override {
    plan::Bindings bindings = ports;
    for (const auto& [id, memory] : memory_) bindings.outputs.push_back(memory.get());
    plan::Plan one = plan_;
    one.layers = spelled_out(plan_.layers[layer]);
    plan::View codes;
    std::vector<std::byte> code_bytes;
    if (plan::gathers_sums(plan_.layers[layer]))
      one.layers = plan::unfuse(plan_.layers[layer], [&](DType type, const plan::Axes& extent) {
        codes = plan::View::channels_first(static_cast<plan::BufferId>(one.buffers.size()), type,
                                           extent);
        one.buffers.push_back({plan::Buffer::Role::output, plan::bytes_reached(codes)});
        one.outputs.push_back({.buffer = codes.buffer});
        code_bytes.resize(one.bytes(codes.buffer, bindings.batch));
        bindings.outputs.push_back(code_bytes.data());
        return codes;
      });
    cpu_->compile(one)->make_executor(bindings.batch, nullptr)->enqueue(bindings, stream);
    if (code_bytes.empty()) return;

    plan::View sums = plan_.layers[layer].outputs.back();
    codes.extent.batch = sums.extent.batch = bindings.batch;
    plan::scatter(
        check::sums_of(plan::gather(codes, code_bytes),
                       {bindings.batch, sums.extent.channels, sums.extent.spatial[2]}),
        sums,
        {static_cast<std::byte*>(address(sums.buffer)), std::size_t(plan::bytes_reached(sums))});
  }

  void* address(plan::BufferId buffer) const override { return memory_.at(buffer).get(); }

 private:
  std::shared_ptr<plan::Backend> cpu_ = cpu::make_backend();
  plan::Plan plan_;
  std::map<plan::BufferId, plan::Memory> memory_;
};

}  // namespace

std::unique_ptr<plan::Executor> SpellingProgram::make_executor(std::int64_t batch,
                                                               plan::Memory) const {
  return std::make_unique<SpellingExecutor>(plan_, batch);
}

}  // namespace qfuse::test
