#include "engine/benchmark.h"

#include <algorithm>

#include "core/error.h"
#include "engine/inputs.h"
#include "engine/staging.h"
#include "plan/memory/arena.h"

namespace qfuse::engine {
namespace {

constexpr int kFewestRuns = 10;
constexpr int kMostRuns = 10'000;
constexpr int kMostProfiledRuns = 50;

/// The smallest of `times` that `percent` of them do not exceed.
double percentile(std::vector<double> times, std::size_t percent) {
  std::ranges::sort(times);
  return times[(times.size() * percent + 99) / 100 - 1];
}

/// How many runs of `microseconds` each fill `seconds`.
int runs_in(double seconds, double microseconds, int fewest) {
  const double runs = seconds * 1e6 / std::max(microseconds, 1.0);
  return static_cast<int>(std::clamp<double>(runs, fewest, kMostRuns));
}

/// Walks through the layers in order, so that each finds its own input and a real run's caches.
std::vector<double> time_layers_apart(std::size_t layers, const plan::Backend& backend,
                                      plan::Executor& executor, const plan::Bindings& bindings,
                                      int runs) {
  std::size_t calls = 0;
  const std::vector<double> times = backend.time(
      [&](plan::Stream stream) { executor.enqueue_layer(calls++ % layers, bindings, stream); },
      runs * static_cast<int>(layers));

  std::vector<double> medians;
  for (std::size_t layer = 0; layer < layers; ++layer) {
    std::vector<double> own;
    for (std::size_t call = layer; call < times.size(); call += layers) own.push_back(times[call]);
    medians.push_back(percentile(own, 50));
  }
  return medians;
}

void add_profile(BenchmarkResult& result, const plan::Program& program,
                 const plan::Backend& backend, plan::Executor& executor,
                 const plan::Bindings& bindings, int runs) {
  const std::vector<plan::Layer>& layers = program.plan().layers;
  // Where layers overlap, one sample of each takes several runs for every layer.
  const int runs_per_layer = runs / std::max(static_cast<int>(layers.size()), 1);
  int samples = std::clamp(runs_per_layer, kFewestRuns, kMostProfiledRuns);
  std::vector<double> times = executor.time_overlapping_layers(bindings, samples);
  if (times.empty()) {
    samples = std::min(runs, kMostProfiledRuns);
    times = time_layers_apart(layers.size(), backend, executor, bindings, samples);
  }
  result.profiled_runs = samples;
  for (std::size_t i = 0; i < layers.size(); ++i)
    result.layers.push_back({layers[i].name, program.kernel(i).name, times[i]});
}

}  // namespace

BenchmarkResult benchmark(const plan::Program& program, const plan::Backend& backend,
                          const BenchmarkOptions& options) {
  for (const double seconds : {options.warm_up_seconds, options.seconds})
    if (!(seconds >= 0)) fail("a benchmark cannot take {} seconds; expected 0 or more", seconds);
  const plan::Plan& plan = program.plan();
  Staging staging(backend, plan);
  const plan::Bindings& bindings = staging.upload(or_samples(plan, options.inputs));
  const std::unique_ptr<plan::Executor> executor = program.make_executor(bindings.batch, nullptr);
  const auto time = [&](int runs) {
    return backend.time([&](plan::Stream stream) { executor->enqueue(bindings, stream); }, runs);
  };

  time(1);  // pays for what happens once, and so says nothing about the next
  const double first_guess = time(1).front();
  const double warm = percentile(time(runs_in(options.warm_up_seconds, first_guess, 1)), 50);
  const int runs = runs_in(options.seconds, warm, kFewestRuns);
  const std::vector<double> times = time(runs);

  const plan::MemoryPlan memory = plan::plan_memory(plan, bindings.batch);
  BenchmarkResult result{.device = backend.device_name(),
                         .batch = bindings.batch,
                         .runs = runs,
                         .median_us = percentile(times, 50),
                         .p99_us = percentile(times, 99),
                         .launches = std::ssize(plan.layers),
                         .arena_bytes = memory.arena_bytes,
                         .peak_live_bytes = memory.peak_live_bytes};
  if (options.profile) add_profile(result, program, backend, *executor, bindings, runs);
  return result;
}

}  // namespace qfuse::engine
