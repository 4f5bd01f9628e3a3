#include "cuda/runtime/executor.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "core/interrupt.h"
#include "cuda/runtime/fault_words.h"
#include "cuda/runtime/profile.h"
#include "plan/memory/arena.h"

namespace qfuse::cuda {
namespace {

class GraphExecutor final : public plan::Executor {
 public:
  GraphExecutor(std::shared_ptr<const LoadedPlan> loaded, std::int64_t largest_batch,
                plan::Memory arena, GraphFrom graph_from)
      : loaded_(std::move(loaded)),
        plan_(*loaded_->plan),
        largest_batch_(largest_batch),
        postpones_graph_(graph_from == GraphFrom::second_run),
        overlap_(loaded_->device.target().overlaps_launches() ? Overlap::with_previous
                                                              : Overlap::none),
        memory_(plan::plan_memory(plan_, largest_batch)),
        arena_(arena ? std::move(arena) : loaded_->device.allocate(memory_.arena_bytes)),
        faults_(loaded_->device, plan_.layers.size()),
        finished_(loaded_->device.make_event(CU_EVENT_DISABLE_TIMING)) {
    for (plan::BufferId id = 0; id < std::ssize(constants_); ++id)
      if (plan_.buffers[id].is_per_sample && largest_batch > plan_.batch)
        constants_[id] = loaded_->device.allocate_copy_of(plan_.content(id, largest_batch).bytes());
  }

  /// Queued runs still use the arena and the kernels, on streams that may be gone by now.
  ~GraphExecutor() override {
    if (!is_lost_to_fork()) await_runs();
  }

  void enqueue(const plan::Bindings& bindings, plan::Stream caller_stream) override {
    const Device::Scope scope = loaded_->device.use();
    auto* stream = static_cast<CUstream>(caller_stream);
    CUstreamCaptureStatus capture{};
    check(driver().cuStreamIsCapturing(stream, &capture), "looking at the caller's stream");
    // A graph cannot be launched into the caller's own capture, but its kernels can.
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE) {
      if (!replayed_) replayed_ = loaded_->device.make_event(CU_EVENT_DISABLE_TIMING);
      launch_all(all_calls(bindings), overlap_, stream);
      return check(
          driver().cuEventRecordWithFlags(replayed_.get(), stream, CU_EVENT_RECORD_EXTERNAL),
          "recording an event");
    }

    if (fits_graph_ && !std::exchange(postpones_graph_, false))
      launch_graph(bindings, stream);
    else
      launch_one_by_one(bindings, stream);
    check(driver().cuEventRecord(finished_.get(), stream), "recording an event");
  }

  void wait() override { check(await_runs(), "running kernels"); }

  std::optional<plan::LayerFault> take_fault() override {
    if (is_lost_to_fork() || !faults_.first()) return std::nullopt;
    wait();  // Its later layers would report it again.
    const std::optional<plan::LayerFault> first = faults_.first();
    faults_.clear();
    return first;
  }

  bool is_captured() const override { return replayed_ != nullptr; }

  void enqueue_layer(std::size_t layer, const plan::Bindings& bindings,
                     plan::Stream stream) override {
    const Device::Scope scope = loaded_->device.use();
    const KernelCall one = call(layer, bindings);
    launch_all({&one, 1}, Overlap::none, static_cast<CUstream>(stream));
  }

  std::vector<double> time_overlapping_layers(const plan::Bindings& bindings, int runs) override {
    if (!fits_graph_) return {};
    const Device& device = loaded_->device;
    const Device::Scope scope = device.use();
    const std::vector<KernelCall> calls = all_calls(bindings);
    const plan::Prerequisites& prerequisites = plan_.prerequisites_at(largest_batch_);
    return time_added_by_layers(calls.size(), runs, [&](std::span<const std::size_t> counts) {
      std::map<std::size_t, Graph> graphs;
      for (const std::size_t count : counts)
        graphs.try_emplace(count, device, std::span(calls).first(count), overlap_, prerequisites);
      auto next = counts.begin();
      return device.time([&](CUstream stream) { graphs.at(*next++).launch(stream); },
                         static_cast<int>(counts.size()));
    });
  }

  void* address(plan::BufferId buffer) const override {
    return static_cast<std::byte*>(arena_.get()) + memory_.offsets[buffer];
  }

 private:
  void launch_graph(const plan::Bindings& bindings, CUstream stream) {
    if (!graph_)
      graph_.emplace(loaded_->device, all_calls(bindings), overlap_,
                     plan_.prerequisites_at(largest_batch_));
    else if (bindings != bound_)
      rebind(bindings);
    bound_ = bindings;
    graph_->launch(stream);
  }

  void launch_one_by_one(const plan::Bindings& bindings, CUstream stream) {
    try {
      launch_all(all_calls(bindings), overlap_, stream);
    } catch (...) {
      // The layers before the one that threw are queued, and use the arena.
      driver().cuEventRecord(finished_.get(), stream);
      throw;
    }
  }

  CUresult await_runs() const {
    const Device::Scope scope = loaded_->device.use();
    const CUresult result = driver().cuEventSynchronize(finished_.get());
    return result == CUDA_SUCCESS && replayed_ ? driver().cuEventSynchronize(replayed_.get())
                                               : result;
  }

  const void* address(plan::BufferId buffer, const plan::Bindings& bindings) const {
    const auto port_of = [&](const std::vector<plan::Port>& ports) {
      return std::ranges::find(ports, buffer, &plan::Port::buffer) - ports.begin();
    };
    switch (plan_.buffers[buffer].role) {
      case plan::Buffer::Role::input: return bindings.inputs.at(port_of(plan_.inputs));
      case plan::Buffer::Role::output: return bindings.outputs.at(port_of(plan_.outputs));
      case plan::Buffer::Role::constant: return constants_[buffer].get();
      case plan::Buffer::Role::arena: break;
    }
    return address(buffer);
  }

  KernelCall call(std::size_t layer, const plan::Bindings& bindings) const {
    ensure(!plan_.batch_is_dynamic || bindings.batch <= largest_batch_,
           "the batch fits the executor's arena");
    return loaded_->layers[layer].call(
        plan_.samples(plan_.layers[layer], bindings.batch),
        [&](plan::BufferId buffer) { return address(buffer, bindings); },
        loaded_->directions[layer], faults_.of(layer));
  }

  std::vector<KernelCall> all_calls(const plan::Bindings& bindings) const {
    std::vector<KernelCall> calls;
    for (std::size_t layer = 0; layer < plan_.layers.size(); ++layer)
      calls.push_back(call(layer, bindings));
    return calls;
  }

  /// Updates the launches that the new bindings change: for new pointers, usually the first and
  /// last.
  void rebind(const plan::Bindings& bindings) {
    const auto moved = [&](const plan::View& view) {
      return address(view.buffer, bindings) != address(view.buffer, bound_);
    };
    // After a failure half-way, the graph would match neither binding.
    Graph graph = *std::exchange(graph_, std::nullopt);
    for (std::size_t i = 0; i < plan_.layers.size(); ++i) {
      const plan::Layer& layer = plan_.layers[i];
      if (bindings.batch != bound_.batch || moved(layer.input()) ||
          std::ranges::any_of(layer.operands(), moved) ||
          std::ranges::any_of(layer.outputs(), moved))
        graph.update(i, call(i, bindings));
    }
    graph_ = std::move(graph);
  }

  std::shared_ptr<const LoadedPlan> loaded_;
  const plan::Plan& plan_;
  std::int64_t largest_batch_;
  bool postpones_graph_;
  bool fits_graph_ = std::ranges::none_of(loaded_->layers, &LoadedLayer::launches_itself);
  Overlap overlap_;
  plan::MemoryPlan memory_;
  plan::Memory arena_;
  std::vector<plan::Memory> constants_ = loaded_->constants;  ///< By BufferId.
  FaultWords faults_;
  std::shared_ptr<CUevent_st> finished_;  ///< Follows each run.
  std::shared_ptr<CUevent_st> replayed_;  ///< Ends each replay of a graph of the caller's.
  std::optional<Graph> graph_;
  plan::Bindings bound_;  ///< What graph_ runs on.
};

}  // namespace

LoadedPlan::LoadedPlan(Device on, std::shared_ptr<const plan::Plan> loaded,
                       const std::function<LoadedLayer(std::size_t)>& load,
                       const std::function<plan::Memory(std::span<const std::byte>)>& copy)
    : device(std::move(on)), plan(std::move(loaded)) {
  for (std::size_t i = 0; i < plan->layers.size(); ++i) {
    poll_interrupt();
    layers.push_back(load(i));
    directions.push_back(
        layers[i].direction_after(i > 0 ? directions[i - 1] : Direction::forwards));
  }
  for (const plan::Buffer& buffer : plan->buffers)
    constants.push_back(copy(buffer.content.bytes()));
}

std::unique_ptr<plan::Executor> make_executor(std::shared_ptr<const LoadedPlan> loaded,
                                              std::int64_t largest_batch, plan::Memory arena,
                                              GraphFrom graph_from) {
  return std::make_unique<GraphExecutor>(std::move(loaded), largest_batch, std::move(arena),
                                         graph_from);
}

}  // namespace qfuse::cuda
