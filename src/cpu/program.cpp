#include "cpu/program.h"

#include <omp.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

#include "core/error.h"
#include "core/math.h"
#include "core/overloaded.h"
#include "core/threads.h"
#include "cpu/routine.h"
#include "plan/memory/arena.h"

namespace qfuse::cpu {
namespace {

using RoutinePointer = std::unique_ptr<const Routine>;

RoutinePointer make_routine(const plan::Stage& stage, const Kernels& kernels) {
  const bool is_long = plan::is_long_integer(stage.input.type);
  const auto rows = is_long ? make_integer_rows : make_rows;
  return std::visit(
      Overloaded{
          [&](const plan::Convolution& conv) {
            return runs_as_depthwise(conv) ? make_depthwise(stage, conv, kernels)
                                           : make_convolution(stage, conv, kernels);
          },
          [&](const plan::Pooling& pool) { return make_pooling(stage, pool, kernels); },
          [&](const plan::Pointwise&) { return make_pointwise(stage, kernels); },
          [&](const plan::Reduction&) { return rows(stage, kernels); },
          [&](const plan::Ranking&) { return rows(stage, kernels); },
          [&](const plan::Gather&) { return make_elements(stage, kernels); },
          [&](const plan::MatrixProduct&) { return make_matrix_product(stage, kernels); },
          [&](const plan::Attention&) { return make_attention(stage, kernels); },
          [&](const plan::LinearAttention&) { return make_linear_attention(stage, kernels); },
          [&](const plan::Integers&) { return make_elements(stage, kernels); },
          [&](const plan::Scatter&) { return make_lines(stage); },
          [&](const plan::CumSum&) { return make_lines(stage); },
          [&](const plan::Positions&) { return make_lines(stage); },
          [&](const plan::Suppress&) { return make_lines(stage); },
          [&](const plan::Custom&) { return make_custom(stage); },
          [&](const plan::GridSample&) { return make_sampling(stage, kernels); },
          [&](const plan::PoolRegions&) { return make_sampling(stage, kernels); },
          [&](const plan::WeightedSamples&) { return make_weighted_samples(stage, kernels); },
          [&](const plan::FitFrame&) { return make_fit_frame(stage, kernels); },
          [&](const plan::Resampling&) {
            return is_long ? make_elements(stage, kernels) : make_resampling(stage, kernels);
          },
          [](const plan::PartialSums&) -> RoutinePointer { bug("the CPU sums no parts"); }},
      stage.operation);
}

class Program final : public plan::Program, public std::enable_shared_from_this<Program> {
 public:
  Program(plan::Plan plan, const InstructionSet& instructions, int threads)
      : plan_(std::move(plan)), instructions_(instructions), threads_(threads) {
    for (const plan::Layer& layer : plan_.layers) {
      ensure(runs(layer), "the plan holds a layer that the CPU back end refused");
      for (const plan::Stage& stage : layer.stages) {
        poll_interrupt();
        routines_.push_back(make_routine(stage, *instructions.kernels));
        scratch_bytes_ = std::max(scratch_bytes_, routines_.back()->scratch_bytes());
      }
      first_routines_.push_back(routines_.size());
    }
    scratch_bytes_ = round_up(scratch_bytes_, plan::kArenaAlignment);
  }

  const plan::Plan& plan() const override { return plan_; }

  plan::KernelInfo kernel(std::size_t layer) const override {
    return {formatted("{} {}", routines_[first_routines_[layer]]->family(), instructions_.name)};
  }

  plan::KernelArchive archive() const override { return {}; }

  std::unique_ptr<plan::Executor> make_executor(std::int64_t largest_batch,
                                                plan::Memory arena) const override;

  std::int64_t scratch_bytes() const { return threads_ * scratch_bytes_; }

  std::size_t routine_count() const { return routines_.size(); }

  /// Runs the layers from `first` up to `end`, with one team of threads.
  void run(std::size_t first, std::size_t end, std::span<std::byte* const> buffers,
           std::int64_t batch, std::span<SharedWork> work, std::byte* scratch,
           std::span<std::atomic<plan::Fault>> faults) const {
    TeamInterrupt interrupt;
    for (std::size_t i = first_routines_[first]; i < first_routines_[end]; ++i)
      work[i].reset(interrupt);
#pragma omp parallel num_threads(threads_) if (has_thread_team())
    for (std::size_t layer = first; layer < end; ++layer)
      for (std::size_t i = first_routines_[layer]; i < first_routines_[layer + 1]; ++i)
        routines_[i]->run({.buffers = buffers,
                           .samples = plan_.samples(plan_.layers[layer], batch),
                           .threads = omp_get_num_threads(),
                           .work = &work[i],
                           .scratch = scratch + omp_get_thread_num() * scratch_bytes_,
                           .fault = &faults[layer]});
    if (!interrupt.has_stopped()) return;
    std::ranges::fill(faults, plan::Fault::none);  // Skipped work left any numbers.
    interrupt.rethrow();
  }

 private:
  plan::Plan plan_;
  InstructionSet instructions_;
  int threads_;
  std::vector<RoutinePointer> routines_;        ///< One for each stage.
  std::vector<std::size_t> first_routines_{0};  ///< By layer, and the end.
  std::int64_t scratch_bytes_ = 0;              ///< Per thread.
};

/// Layers write only their outputs, so inputs and constants share the table of addresses.
std::byte* as_buffer(const void* data) { return static_cast<std::byte*>(const_cast<void*>(data)); }

class Executor final : public plan::Executor {
 public:
  Executor(std::shared_ptr<const Program> program, std::int64_t largest_batch, plan::Memory arena)
      : program_(std::move(program)),
        largest_batch_(largest_batch),
        scratch_(allocate_aligned(program_->scratch_bytes())),
        buffers_(program_->plan().buffers.size()),
        work_(program_->routine_count()),
        faults_(program_->plan().layers.size()) {
    const plan::Plan& plan = program_->plan();
    const plan::MemoryPlan memory = plan::plan_memory(plan, largest_batch);
    arena_ = arena ? std::move(arena) : allocate_aligned(memory.arena_bytes);
    for (std::size_t id = 0; id < buffers_.size(); ++id) {
      const plan::Buffer& buffer = plan.buffers[id];
      if (buffer.role == plan::Buffer::Role::arena)
        buffers_[id] = as_buffer(arena_.get()) + memory.offsets[id];
      if (buffer.role == plan::Buffer::Role::constant)
        buffers_[id] = as_buffer(
            constants_.emplace_back(plan.content(static_cast<plan::BufferId>(id), largest_batch))
                .bytes()
                .data());
    }
  }

  void enqueue(const plan::Bindings& bindings, plan::Stream) override {
    run(0, program_->plan().layers.size(), bindings);
  }

  void enqueue_layer(std::size_t layer, const plan::Bindings& bindings, plan::Stream) override {
    run(layer, layer + 1, bindings);
  }

  std::optional<plan::LayerFault> take_fault() override {
    const auto first =
        std::ranges::find_if(faults_, [](const auto& one) { return one != plan::Fault::none; });
    if (first == faults_.end()) return std::nullopt;
    const plan::LayerFault found{static_cast<std::size_t>(first - faults_.begin()), *first};
    std::ranges::fill(faults_, plan::Fault::none);
    return found;
  }

  void* address(plan::BufferId buffer) const override { return buffers_[buffer]; }

 private:
  void run(std::size_t first, std::size_t end, const plan::Bindings& bindings) {
    const plan::Plan& plan = program_->plan();
    ensure(bindings.inputs.size() == plan.inputs.size() &&
               bindings.outputs.size() == plan.outputs.size(),
           "a run needs one address for each port");
    ensure(!plan.batch_is_dynamic || (bindings.batch > 0 && bindings.batch <= largest_batch_),
           "the batch does not fit the executor");
    for (std::size_t port = 0; port < plan.inputs.size(); ++port)
      buffers_[plan.inputs[port].buffer] = as_buffer(bindings.inputs[port]);
    for (std::size_t port = 0; port < plan.outputs.size(); ++port)
      buffers_[plan.outputs[port].buffer] = as_buffer(bindings.outputs[port]);
    program_->run(first, end, buffers_, bindings.batch, work_, as_buffer(scratch_.get()), faults_);
  }

  std::shared_ptr<const Program> program_;
  std::int64_t largest_batch_;
  plan::Memory arena_;
  plan::Memory scratch_;
  std::vector<Tensor> constants_;
  std::vector<std::byte*> buffers_;               ///< By BufferId.
  std::vector<SharedWork> work_;                  ///< By routine.
  std::vector<std::atomic<plan::Fault>> faults_;  ///< By layer.
};

std::unique_ptr<plan::Executor> Program::make_executor(std::int64_t largest_batch,
                                                       plan::Memory arena) const {
  return std::make_unique<Executor>(shared_from_this(), largest_batch, std::move(arena));
}

}  // namespace

plan::Memory allocate_aligned(std::int64_t bytes) {
  static constexpr std::align_val_t kAlignment{plan::kArenaAlignment};
  void* data = ::operator new(bytes, kAlignment, std::nothrow);
  if (data == nullptr) fail("out of memory: cannot allocate {} bytes; try a smaller batch", bytes);
  std::memset(data, 0, bytes);
  return {data, [](void* block) { ::operator delete(block, kAlignment); }};
}

bool runs(const plan::Layer& layer) { return layer.stages.size() == 1 || layer.is_side_by_side(); }

std::shared_ptr<const plan::Program> make_program(plan::Plan plan,
                                                  const InstructionSet& instructions, int threads) {
  return std::make_shared<Program>(std::move(plan), instructions, threads);
}

}  // namespace qfuse::cpu
