#include "plan/spelling_backend.h"

#include <map>

#include "check/sums.h"
#include "plan/ir/transfer.h"
#include "plan/ir/walk.h"

namespace qfuse::test {
namespace {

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
    one.layers = plan::apart(plan_.layers[layer].stages);
    const plan::Stage& last = plan_.layers[layer].stages.back();
    if (last.as<plan::PartialSums>()) one.layers.pop_back();
    cpu_->compile(one)->make_executor(bindings.batch, nullptr)->enqueue(bindings, stream);
    if (!last.as<plan::PartialSums>()) return;

    plan::View codes = last.input;
    plan::View sums = last.outputs.front();
    codes.extent.batch = sums.extent.batch = bindings.batch;
    const auto bytes_of = [&](const plan::View& view) {
      return std::span(static_cast<std::byte*>(address(view.buffer)), plan::bytes_reached(view));
    };
    plan::scatter(check::sums_of(plan::gather(codes, bytes_of(codes)),
                                 {bindings.batch, sums.extent.channels, sums.extent.spatial[2]}),
                  sums, bytes_of(sums));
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
  return std::make_unique<SpellingExecutor>(runs_, batch);
}

}  // namespace qfuse::test
