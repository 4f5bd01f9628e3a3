#include "qfuse/engine.h"

#include <algorithm>
#include <utility>

#include "api/state.h"
#include "api/stopwatch.h"
#include "core/error.h"
#include "core/files.h"
#include "engine/benchmark.h"
#include "engine/engine_file.h"
#include "engine/frames.h"
#include "engine/inputs.h"
#include "engine/refit.h"
#include "engine/trace.h"
#include "report/check.h"
#include "report/explain.h"

namespace qfuse {

std::vector<std::string> pass_names() { return engine::pass_names(); }

Engine::Engine(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Engine Engine::build(const Model& model, const Options& options, const NamedTensors& inputs) {
  const Stopwatch stopwatch;
  const auto& [source, load_seconds] = *model.state_;
  Options others = options;
  const auto framed = engine::take_frame_formats(source, others);
  const auto sizes =
      std::make_shared<engine::Specializations>(framed ? *framed : source, others, inputs);
  const auto built = sizes->running(sizes->first(), inputs);
  return Engine(std::make_shared<State>(State{sizes, built, load_seconds + stopwatch.seconds()}));
}

Engine Engine::load(const std::filesystem::path& path, const Options& options) {
  return build(Model::load(path), options);
}

void Engine::save(const std::filesystem::path& path) const {
  write_file(path, to_bytes(), state_->sizes->input_files());
}

std::string Engine::to_bytes() const {
  const engine::Source source = state_->sizes->source_of(*state_->built);
  return engine::encode_engine(source.graph, source.settings, source.archive);
}

Engine Engine::refitted(const Model& weights) const {
  const Stopwatch stopwatch;
  const auto sizes = state_->sizes->refitted(*state_->built, weights.state().source);
  NamedShapes arrays;
  for (const TensorInfo& input : inputs()) arrays[input.name] = input.shape;
  const auto built = sizes->serving(sizes->first(), arrays);
  return Engine(std::make_shared<State>(State{sizes, built, stopwatch.seconds()}));
}

std::string refit_engine_file(const Model& engine_file, const Model& weights) {
  if (!engine_file.is_engine_file())
    fail("the model to refit is an ONNX file; expected an engine file");
  const engine::Source source =
      engine::refitted(engine_file.state().source, weights.state().source);
  return engine::encode_engine(source.graph, source.settings, source.archive);
}

Model Engine::model() const {
  return Model(std::make_shared<Model::State>(Model::State{
      {.graph = state_->sizes->imported(), .input_files = state_->sizes->input_files()}}));
}

std::vector<TensorInfo> Engine::inputs() const { return state_->built->interface.inputs; }
std::vector<TensorInfo> Engine::outputs() const { return state_->built->interface.outputs; }

std::int64_t Engine::batch() const { return state_->built->plan().batch; }
bool Engine::batch_is_dynamic() const { return state_->built->plan().batch_is_dynamic; }

Engine Engine::specialized(const NamedShapes& shapes) const {
  const Stopwatch stopwatch;
  const auto built = state_->sizes->tuned(state_->built, shapes);
  if (built == state_->built) return *this;
  return Engine(std::make_shared<State>(State{state_->sizes, built, stopwatch.seconds()}));
}

Engine Engine::resized(const NamedShapes& shapes) const {
  const Stopwatch stopwatch;
  auto built = state_->sizes->serving(state_->built, shapes);
  built = state_->sizes->for_batch(built, engine::fitting_batch(built->plan(), shapes).value());
  if (built == state_->built) return *this;
  return Engine(std::make_shared<State>(State{state_->sizes, built, stopwatch.seconds()}));
}

bool Engine::is_flexible() const {
  return state_->built->kernels == engine::Built::Kernels::flexible;
}

void Engine::wait_for_specializations() const { state_->sizes->wait_for_background(); }

bool Engine::checks_operands() const {
  return std::ranges::any_of(state_->built->plan().layers, plan::checks_operands);
}

Device Engine::device() const { return state_->built->device; }
std::string Engine::device_name() const { return state_->built->backend->device_name(); }

std::string Engine::explain() const {
  return report::explain_text(*state_->built->program, state_->built->remarks, device_name());
}

std::string Engine::explain_json() const {
  return report::explain_json(*state_->built->program, state_->built->remarks, device_name());
}

std::string Engine::explain_svg() const {
  return report::explain_svg(*state_->built->program, state_->built->literal,
                             state_->built->remarks, device_name());
}

CheckResult Engine::check(const NamedTensors& inputs) const {
  const auto built = state_->sizes->kernels_for(state_->built, inputs);
  const check::CheckReport report =
      state_->sizes->check(*built, engine::or_samples(built->plan(), inputs));
  return {report.passed(), report::check_verdict(report), report::check_table(report)};
}

BenchmarkResult Engine::benchmark(const BenchmarkOptions& options) const {
  const auto built = state_->sizes->kernels_for(state_->built, options.inputs);
  BenchmarkResult result = engine::benchmark(*built->program, *built->backend, options);
  result.build_seconds = state_->build_seconds;
  return result;
}

Trace Engine::trace(const TraceOptions& options) const {
  return engine::trace(*state_->sizes->kernels_for(state_->built, options.inputs), options);
}

ExecutionContext Engine::create_context() const {
  return ExecutionContext(std::make_unique<ExecutionContext::State>(*state_));
}

}  // namespace qfuse
