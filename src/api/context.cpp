#include "qfuse/context.h"

#include <utility>

#include "api/state.h"
#include "core/error.h"
#include "engine/inputs.h"

namespace qfuse {
namespace {

// Keeps sizes in bytes far from overflowing.
constexpr std::int64_t kLargestBatch = 1 << 24;

/// The position of the port, once `data` is known to be fit for it.
std::size_t slot_for(const std::vector<plan::Port>& ports, std::string_view name,
                     std::string_view role, const void* data) {
  const std::size_t index = engine::port_index(ports, name, role);
  if (data == nullptr || reinterpret_cast<std::uintptr_t>(data) % kBindingAlignment != 0)
    fail("{} '{}' is bound to the address {}; expected a non-zero multiple of {}", role, name, data,
         kBindingAlignment);
  return index;
}

template <class Pointer>
void require_bound(const std::vector<plan::Port>& ports, const std::vector<Pointer>& pointers,
                   std::string_view role) {
  for (std::size_t index = 0; index < ports.size(); ++index)
    if (pointers[index] == nullptr)
      fail("{0} '{1}' is not bound; call bind_{0}() before enqueue()", role, ports[index].name);
}

}  // namespace

ExecutionContext::State::State(std::shared_ptr<const Engine::State> owner)
    : engine(std::move(owner)),
      bindings{std::vector<const void*>(engine->plan().inputs.size()),
               std::vector<void*>(engine->plan().outputs.size()), engine->plan().batch},
      staging(*engine->built.backend, engine->plan()) {
  executor_for(bindings.batch);
}

plan::Executor& ExecutionContext::State::executor_for(std::int64_t batch) {
  if (!executor || batch > largest_batch) {
    executor.reset();  // the old and the new arena need not fit at once
    executor = engine->built.program->make_executor(batch);
    largest_batch = batch;
  }
  return *executor;
}

ExecutionContext::ExecutionContext(std::unique_ptr<State> state) : state_(std::move(state)) {}
ExecutionContext::ExecutionContext(ExecutionContext&& other) noexcept = default;
ExecutionContext& ExecutionContext::operator=(ExecutionContext&& other) noexcept = default;
ExecutionContext::~ExecutionContext() = default;

void ExecutionContext::bind_input(std::string_view name, const void* data) {
  state_->bindings.inputs[slot_for(state_->engine->plan().inputs, name, "input", data)] = data;
}

void ExecutionContext::bind_output(std::string_view name, void* data) {
  state_->bindings.outputs[slot_for(state_->engine->plan().outputs, name, "output", data)] = data;
}

void ExecutionContext::set_batch(std::int64_t batch) {
  const plan::Plan& plan = state_->engine->plan();
  if (!plan.batch_is_dynamic && batch != plan.batch)
    fail(
        "the batch size is {}; expected {}, the only one that this engine runs\n"
        "  help: export the model with a symbolic first dimension",
        batch, plan.batch);
  if (batch < 1 || batch > kLargestBatch)
    fail("the batch size is {}; expected 1 to {}", batch, kLargestBatch);
  state_->executor_for(batch);
  state_->bindings.batch = batch;
}

void ExecutionContext::enqueue(void* stream) {
  const plan::Plan& plan = state_->engine->plan();
  const plan::Bindings& bindings = state_->bindings;
  require_bound(plan.inputs, bindings.inputs, "input");
  require_bound(plan.outputs, bindings.outputs, "output");
  state_->executor_for(bindings.batch).enqueue(bindings, stream);
}

NamedTensors ExecutionContext::run(const NamedTensors& inputs) {
  const plan::Bindings& bindings = state_->staging.upload(inputs);
  state_->executor_for(bindings.batch).enqueue(bindings, nullptr);
  return state_->staging.download();
}

}  // namespace qfuse
