#include "trtexec/trtexec.h"

#include <algorithm>
#include <chrono>

#include "console.h"
#include "destinations.h"
#include "exit_status.h"
#include "qfuse/qfuse.h"
#include "trtexec/build.h"
#include "trtexec/layers.h"
#include "trtexec/lists.h"
#include "trtexec/log.h"
#include "trtexec/raw_files.h"
#include "trtexec/tensors.h"
#include "trtexec/times.h"

namespace qfuse::cli::trtexec {
namespace {

using InputFiles = std::map<std::string, std::string>;

constexpr std::string_view kManual = "qfuse trtexec --help";

void log_error(std::string_view message) { log(Level::error, message); }

std::vector<std::filesystem::path> files_read(const Flags& flags, const Model& model,
                                              const InputFiles& inputs) {
  std::vector<std::filesystem::path> read = model.input_files();
  read.emplace_back(flags.calibration_cache);
  for (const auto& [name, file] : inputs) read.emplace_back(file);
  return read;
}

void check_files(const Flags& flags, const Model& model, std::vector<std::filesystem::path> read) {
  // An engine file may replace itself, as the new one holds the whole model too.
  if (model.is_engine_file() && same_file(read.front(), flags.save_engine))
    read.erase(read.begin());
  std::vector<Destination> written{
      {"--saveEngine", flags.save_engine},      {"--timingCacheFile", flags.timing_cache},
      {"--exportLayerInfo", flags.layers_file}, {"--exportProfile", flags.profile_file},
      {"--exportTimes", flags.times_file},      {"--exportOutput", flags.output_file}};
  for (const Entry& entry : debug_files(flags, model))
    written.push_back({"--saveDebugTensors", entry.value});
  check_destinations(written, read);
}

template <class Content>
void export_to(const std::string& file, Content content) {
  if (!file.empty()) deliver("", {{file, content()}});
}

Engine build_and_save(const Flags& flags, const Model& model) {
  const auto start = std::chrono::steady_clock::now();
  Engine engine = build_engine(flags, model);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  log(Level::info, std::string(flags.load_engine.empty() ? "Engine built" : "Engine loaded") +
                       " in " + decimal(taken.count()) + " sec.");
  if (!flags.save_engine.empty()) engine.save(flags.save_engine);
  return engine;
}

NamedShapes arrays_for(const NamedShapes& shapes, const Engine& engine) {
  NamedShapes arrays;
  for (const TensorInfo& input : engine.inputs())
    if (shapes.contains(input.name))
      arrays[input.name] = shape_in_layout(shapes.at(input.name), input.layout);
  return arrays;
}

struct Bindings {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
};

/// A build for --target needs no GPU, so this is the first step that does.
ExecutionContext first_context(const Flags& flags, const Engine& engine) try {
  return engine.create_context();
} catch (const Error& error) {
  if (!flags.target_sm) throw;
  throw Error(std::string(error.what()) +
              "\n  help: only such a GPU runs an engine for --target; add --skipInference to "
              "build without running");
}

Bindings bindings_at(const NamedShapes& arrays, ExecutionContext context) {
  context.set_shapes(arrays);
  Bindings bindings{context.inputs(), context.outputs()};
  for (const TensorInfo& input : bindings.inputs)
    log(Level::info, "Input binding for " + input.name + ": " + describe_binding(input));
  for (const TensorInfo& output : bindings.outputs)
    log(Level::info, "Output binding for " + output.name + ": " + describe_binding(output));
  return bindings;
}

Trace run_for_duration(const Flags& flags, const Engine& engine, const NamedTensors& inputs) {
  Trace trace = engine.trace({.inputs = inputs,
                              .warm_up_seconds = flags.warm_up_ms / 1000,
                              .seconds = flags.seconds,
                              .fewest_runs = flags.iterations,
                              .streams = flags.streams,
                              .transfers = flags.transfers});
  if (!trace.fault.empty()) {
    // Generated inputs may be unfit for the model, and still time it.
    if (flags.dump_output || flags.dump_raw_bindings || !flags.debug_files.empty() ||
        !flags.output_file.empty() || !flags.load_inputs.empty())
      throw Error(trace.fault);
    log(Level::warning, "On random inputs, " + trace.fault);
  }
  return trace;
}

/// Each second is a trace of its own, so that the runs' times do not fill the memory.
[[noreturn]] void run_until_stopped(Flags flags, const Engine& engine, const NamedTensors& inputs) {
  log(Level::info, "With --duration=-1, inference goes on until you press Ctrl-C");
  flags.seconds = 1;
  for (;; flags.warm_up_ms = 0)
    log(Level::info, average_text(run_for_duration(flags, engine, inputs).runs));
}

void report(const Flags& flags, const Engine& engine, const Bindings& bindings,
            const NamedTensors& inputs, const Trace& trace, const LayerInfo& layers) {
  log(Level::info, summary_text(trace, flags));
  export_to(flags.times_file, [&] { return times_json(trace); });
  if (flags.dump_output) log(Level::info, outputs_text(bindings.outputs, trace.outputs));
  export_to(flags.output_file, [&] { return outputs_json(bindings.outputs, trace.outputs); });

  if (!flags.dump_profile && flags.profile_file.empty()) return;
  const BenchmarkResult profile = engine.benchmark({.inputs = inputs,
                                                    .warm_up_seconds = 0,
                                                    .seconds = std::min(flags.seconds, 1.0),
                                                    .profile = true});
  if (flags.dump_profile) log(Level::info, profile_text(profile, layers.names()));
  export_to(flags.profile_file, [&] { return profile_json(profile, layers.names()); });
}

/// `note` is for the last line, which is all that many scripts read.
void execute(const Flags& flags, std::string& note) {
  for (const std::string& notice : flags.notices) log(Level::warning, notice);
  const Model model = load_model(flags);
  const NamedShapes shapes = shapes_of_inputs("--shapes", flags.shapes, model);
  const InputFiles files = values_of_inputs("--loadInputs", flags.load_inputs, model);
  const std::vector<std::filesystem::path> read = files_read(flags, model, files);
  check_files(flags, model, read);

  const Engine built = build_and_save(flags, model);
  if (built.device() == Device::cpu()) {
    note = " [on the CPU, not on a GPU]";
    if (!flags.device)
      log(Level::warning, "No GPU is used: the engine and its times are the CPU's");
  }
  if (flags.times_loading) return time_loading(built);
  const NamedShapes arrays = flags.skip_inference ? NamedShapes{} : arrays_for(shapes, built);
  const Engine engine = built.resized(arrays);
  if (flags.verbose) log(Level::verbose, engine.explain());
  const LayerInfo layers(engine, flags.detailed_layers);
  if (flags.dump_layers) log(Level::info, layers.text());
  export_to(flags.layers_file, [&] { return layers.json(); });
  if (flags.skip_inference) {
    log(Level::info, "Skipped inference phase since --skipInference is added.");
    return;
  }
  const Bindings bindings = bindings_at(arrays, first_context(flags, engine));
  const NamedTensors inputs = make_inputs(bindings.inputs, files);
  log(Level::info, "Starting inference");
  if (flags.is_endless) run_until_stopped(flags, engine, inputs);
  const Trace trace = run_for_duration(flags, engine, inputs);
  report(flags, engine, bindings, inputs, trace, layers);
  write_raw_files(flags, model, inputs, trace.outputs, read);
}

}  // namespace

int run_command(std::span<const std::string> words) {
  const std::string program = " qfuse.trtexec [qfuse v" + std::string(version()) + "]";
  std::string command = " # qfuse trtexec";
  for (const std::string& word : words) command += ' ' + printable(word);
  std::ranges::replace(command, '\n', ' ');

  std::string note;
  bool only_helps = false;
  const int status = status_of(
      [&] {
        const Flags flags = parse_flags(words);
        only_helps = flags.help;
        print(only_helps ? help_text() : "&&&& RUNNING" + program + command + '\n');
        if (!only_helps) execute(flags, note);
      },
      kManual, log_error);
  if (only_helps) return status;
  const std::string verdict =
      (status == 0 ? "&&&& PASSED" : "&&&& FAILED") + program + note + command + '\n';
  return std::max(status, status_of([&] { print(verdict); }, kManual, log_error));
}

}  // namespace qfuse::cli::trtexec
