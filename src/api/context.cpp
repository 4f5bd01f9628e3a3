#include "qfuse/context.h"

#include <algorithm>
#include <utility>

#include "api/state.h"
#include "core/error.h"
#include "engine/inputs.h"
#include "engine/real_shapes.h"

namespace qfuse {
namespace {

// Keeps sizes in bytes far from overflowing.
constexpr std::int64_t kLargestBatch = 1 << 24;

/// The position of the port, once `data` is known to be fit for it.
std::size_t slot_for(std::span<const plan::Port> ports, std::string_view name,
                     std::string_view role, const void* data) {
  const std::size_t index = engine::port_index(ports, name, role);
  const bool is_missing = data == nullptr && element_count(ports[index].shape) > 0;
  if (is_missing || reinterpret_cast<std::uintptr_t>(data) % kBindingAlignment != 0)
    fail("{} '{}' is bound to the address {}; expected a non-zero multiple of {}", role, name, data,
         kBindingAlignment);
  return index;
}

template <class Pointer>
void require_bound(std::span<const plan::Port> ports, const std::vector<Pointer>& pointers,
                   std::string_view role) {
  for (std::size_t index = 0; index < ports.size(); ++index)
    if (pointers[index] == nullptr && element_count(ports[index].shape) > 0)
      fail("{0} '{1}' is not bound; call bind_{0}() before enqueue()", role, ports[index].name);
}

void require_batch(std::int64_t batch) {
  if (batch < 1 || batch > kLargestBatch)
    fail("the batch size is {}; expected 1 to {}", batch, kLargestBatch);
}

std::vector<TensorInfo> at_batch(std::vector<TensorInfo> ports, const plan::Plan& plan,
                                 std::int64_t batch) {
  if (plan.batch_is_dynamic)
    for (TensorInfo& port : ports) port.shape.front() = port.model_shape.front() = batch;
  return ports;
}

}  // namespace

ExecutionContext::State::State(const Engine::State& engine)
    : sizes(engine.sizes), bound(sizes->base_of(engine.built)), workspace(sizes->specializes()) {
  bindings = {std::vector<const void*>(plan().inputs.size()),
              std::vector<void*>(plan().outputs.size()), engine.built->plan().batch};
  workspace.reserve(*bound->backend, sizes->largest_arena_bytes());
  workspace.executor_for(bound, bindings.batch);
}

void ExecutionContext::State::drop_old_sizes(const engine::Built& next) {
  workspace.keep_only([&](const engine::Built& built) {
    return &built == &next || &built == bound.get() || sizes->keeps(built);
  });
}

void ExecutionContext::State::swap_in_better_kernels() {
  std::shared_ptr<const engine::Built> better = sizes->count_run(bound, bindings.batch);
  if (better == bound || better == postponed.lock()) return;
  if (workspace.prepare_swap(*bound, better))
    bound = std::move(better);
  else
    postponed = better;
}

std::shared_ptr<const engine::Built> ExecutionContext::State::kernels_for(
    const std::shared_ptr<const engine::Built>& built, std::int64_t batch) {
  return workspace.choose(built, sizes->for_batch(built, batch), batch);
}

ExecutionContext::ExecutionContext(std::unique_ptr<State> state) : state_(std::move(state)) {}
ExecutionContext::ExecutionContext(ExecutionContext&& other) noexcept = default;
ExecutionContext& ExecutionContext::operator=(ExecutionContext&& other) noexcept = default;
ExecutionContext::~ExecutionContext() = default;

void ExecutionContext::bind_input(std::string_view name, const void* data) {
  state_->bindings.inputs[slot_for(state_->plan().inputs, name, "input", data)] = data;
}

void ExecutionContext::bind_output(std::string_view name, void* data) {
  state_->bindings.outputs[slot_for(state_->bound->model_outputs(), name, "output", data)] = data;
}

void ExecutionContext::set_batch(std::int64_t batch) {
  const plan::Plan& plan = state_->plan();
  if (!plan.batch_is_dynamic && batch != plan.batch)
    fail(
        "the batch size is {}; expected {}, the only one that this engine runs\n"
        "  help: export the model with a symbolic first dimension",
        batch, plan.batch);
  require_batch(batch);
  state_->workspace.executor_for(state_->bound, batch);
  state_->bindings.batch = batch;
}

void ExecutionContext::set_shapes(const NamedShapes& shapes) {
  if (shapes.empty()) return;
  auto built = state_->sizes->serving(state_->bound, shapes);
  if (const auto better = state_->postponed.lock();
      better && built == state_->bound && engine::fitting_batch(better->plan(), shapes))
    built = better;
  state_->postponed.reset();
  const std::int64_t batch = *engine::fitting_batch(built->plan(), shapes);
  if (built->plan().batch_is_dynamic) require_batch(batch);
  state_->drop_old_sizes(*built);
  state_->workspace.executor_for(built, batch);
  state_->bound = built;
  state_->bindings.batch = batch;
}

std::vector<TensorInfo> ExecutionContext::inputs() const {
  return at_batch(state_->bound->interface.inputs, state_->plan(), state_->bindings.batch);
}

std::vector<TensorInfo> ExecutionContext::outputs() const {
  return at_batch(state_->bound->interface.outputs, state_->plan(), state_->bindings.batch);
}

void ExecutionContext::enqueue(void* stream) {
  const plan::Plan& plan = state_->plan();
  plan::Bindings& bindings = state_->bindings;
  require_bound(plan.inputs, bindings.inputs, "input");
  require_bound(state_->bound->model_outputs(), bindings.outputs, "output");
  engine::Workspace& workspace = state_->workspace;
  workspace.check_faults("an earlier run failed: ");
  state_->swap_in_better_kernels();
  workspace.enqueue(state_->kernels_for(state_->bound, bindings.batch), bindings, stream);
  if (state_->bound->device == Device::cpu()) workspace.check_faults();
}

void ExecutionContext::synchronize() {
  state_->workspace.wait();
  state_->workspace.check_faults();
}

Shape ExecutionContext::output_shape(std::string_view name) {
  const engine::Built& built = *state_->bound;
  const TensorInfo output = outputs()[engine::port_index(built.model_outputs(), name, "output")];
  if (!output.shape_depends_on_data) return output.shape;
  synchronize();
  return engine::real_shape(built, output, state_->workspace.sizes_of(built));
}

NamedTensors ExecutionContext::run(const NamedTensors& inputs) {
  auto built = state_->sizes->running(state_->bound, inputs);
  const std::int64_t batch = engine::batch_of(built->plan(), inputs);
  built = state_->sizes->count_run(built, batch);
  state_->drop_old_sizes(*built);
  return state_->workspace.run(built, state_->kernels_for(built, batch), inputs);
}

}  // namespace qfuse
