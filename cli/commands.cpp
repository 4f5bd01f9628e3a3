#include "commands.h"

#include <filesystem>
#include <map>

#include "console.h"
#include "destinations.h"
#include "port_values.h"
#include "qfuse/qfuse.h"

namespace qfuse::cli {
namespace {

namespace fs = std::filesystem;

Tensor from_numpy(const Tensor& array, const PortInfo& port) {
  const bool stands_in = needs_stand_in(port.type) && array.type() == DType::f32;
  return stands_in ? array.converted(port.type) : array;
}

Tensor to_numpy(const Tensor& tensor) {
  return needs_stand_in(tensor.type()) ? tensor.converted(DType::f32) : tensor;
}

/// By input. One .npz file may hold them all.
std::map<std::string, std::string> files_of_inputs(const Model& model, const Arguments& arguments) {
  const std::vector<std::string>& words = arguments.inputs;
  std::error_code ignored;
  if (words.size() != 1 || !words[0].ends_with(".npz") || !fs::exists(words[0], ignored))
    return port_values(words, model.inputs(), "input");
  std::map<std::string, std::string> files;
  for (const PortInfo& port : model.inputs()) files[port.name] = words[0];
  return files;
}

std::vector<fs::path> files_read(const Model& model, const Arguments& arguments) {
  std::vector<fs::path> files = model.input_files();
  for (const auto& [name, file] : files_of_inputs(model, arguments)) {
    files.emplace_back(file);
    for (const fs::path& photo : find_images(file)) files.push_back(photo);
  }
  return files;
}

NamedTensors read_inputs(const Model& model, const Arguments& arguments) {
  const std::vector<PortInfo> ports = model.inputs();
  const auto files = files_of_inputs(model, arguments);
  NamedTensors inputs;
  for (const PortInfo& port : ports) {
    if (!files.contains(port.name))
      throw Error("input '" + port.name + "' is missing; expected --input " + port.name +
                  "=FILE.npy, with " + describe(port));
    const std::string& file = files.at(port.name);
    if (const std::vector<fs::path> photos = find_images(file); !photos.empty()) {
      inputs.emplace(port.name,
                     read_images(photos, model, port.name, build_options(model, arguments)));
      continue;
    }
    try {
      const bool holds_all = ports.size() > 1 && arguments.inputs.size() == 1;
      inputs.emplace(port.name, from_numpy(read_array(file, port.name, holds_all), port));
    } catch (const Error& error) {
      throw Error(error.what() + ("\n  help: input '" + port.name + "' expects " + describe(port)));
    }
  }
  return inputs;
}

NamedTensors read_optional_inputs(const Model& model, const Arguments& arguments) {
  return arguments.inputs.empty() ? NamedTensors{} : read_inputs(model, arguments);
}

Engine build_engine(const Model& model, const Arguments& arguments,
                    const NamedTensors& inputs = {}) {
  Options options = build_options(model, arguments);
  // These commands run one size, so they only use the flexible kernels that a file holds already.
  if (!model.is_engine_file() || inputs.empty() || !options.shapes.empty())
    options.flexible = false;
  options.specialize_after = 0;
  return Engine::build(model, options, inputs);
}

}  // namespace

void run(const Arguments& arguments) {
  const Model model = Model::load(arguments.model);
  const NamedTensors inputs = read_inputs(model, arguments);
  const auto files = port_values(arguments.outputs, model.outputs(), "output");
  std::vector<Destination> destinations;
  for (const auto& [name, file] : files) destinations.push_back({"output '" + name + "'", file});
  check_destinations(destinations, files_read(model, arguments));

  const NamedTensors outputs = build_engine(model, arguments, inputs).create_context().run(inputs);
  for (const auto& [name, file] : files) write_npy(file, to_numpy(outputs.at(name)));
  for (const auto& [name, tensor] : outputs) {
    const char* form = needs_stand_in(tensor.type()) ? " as float32" : "";
    print_message(Severity::info, "output '" + name + "', " +
                                      describe({name, tensor.type(), to_string(tensor.shape())}) +
                                      (files.contains(name) ? ", is in " + files.at(name) + form
                                                            : ", is not kept: it has no --output"));
  }
}

void build(const Arguments& arguments) {
  const Model model = Model::load(arguments.model);
  // An engine file may replace itself, as the new one holds the whole model too.
  check_destination(arguments.engine_file,
                    model.is_engine_file() ? std::vector<fs::path>{} : model.input_files());
  Options options = build_options(model, arguments);
  options.tune = true;  // Also what an engine file was given by the cost model.
  Engine::build(model, options).save(arguments.engine_file);
  print_message(Severity::info, "the engine is in " + arguments.engine_file);
}

void refit(const Arguments& arguments) {
  const Model weights = Model::load(arguments.weights);
  check_destination(arguments.engine_file, weights.input_files());
  write_file(arguments.engine_file, refit_engine_file(Model::load(arguments.model), weights),
             weights.input_files());
  print_message(Severity::info, "the engine is in " + arguments.engine_file);
}

void bench(const Arguments& arguments) {
  const Model model = Model::load(arguments.model);
  check_destinations({{"--json", arguments.json_file}}, files_read(model, arguments));
  BenchmarkOptions options = arguments.benchmark;
  options.inputs = read_optional_inputs(model, arguments);
  const BenchmarkResult result = build_engine(model, arguments, options.inputs).benchmark(options);
  deliver(to_string(result), {{arguments.json_file, to_json(result)}});
}

void explain(const Arguments& arguments) {
  const Model model = Model::load(arguments.model);
  check_destinations({{"--json", arguments.json_file}, {"--svg", arguments.svg_file}},
                     model.input_files());
  const Engine engine = build_engine(model, arguments);
  deliver(engine.explain(), {{arguments.json_file, engine.explain_json()},
                             {arguments.svg_file, engine.explain_svg()}});
}

void check(const Arguments& arguments) {
  const Model model = Model::load(arguments.model);
  const NamedTensors inputs = read_optional_inputs(model, arguments);
  const CheckResult result = build_engine(model, arguments, inputs).check(inputs);
  print(result.table);
  if (!result.passed) throw Error(result.verdict);
  print(result.verdict + "\n");
}

void eval(const Arguments& arguments) {
  const Model model = Model::load(arguments.model);
  std::optional<ModelOrEngine> reference;
  std::vector<fs::path> inputs = model.input_files();
  if (!arguments.reference.empty()) {
    const Model other = Model::load(arguments.reference);
    reference = other;
    for (const fs::path& file : other.input_files()) inputs.push_back(file);
  }
  const CalibrationData data = read_data(model, arguments);
  inputs.insert(inputs.end(), data.files.begin(), data.files.end());
  check_destinations({{"--json", arguments.json_file}}, inputs);
  const Evaluation result = evaluate(model, reference, data, build_options(model, arguments));
  deliver(to_string(result), {{arguments.json_file, to_json(result)}});
}

Options build_options(const Model& model, const Arguments& arguments) {
  Options options = arguments.options;
  for (const auto& [words, shapes] : {std::pair(&arguments.shapes, &options.shapes),
                                      {&arguments.min_shapes, &options.min_shapes},
                                      {&arguments.max_shapes, &options.max_shapes}})
    for (const auto& [name, text] : port_values(*words, model.inputs(), "input"))
      (*shapes)[name] = parse_shape(text);
  for (const auto& [name, text] : port_values(arguments.input_formats, model.inputs(), "input"))
    options.formats[name] = parse_format(text);
  for (const auto& [name, text] : port_values(arguments.output_formats, model.outputs(), "output"))
    options.formats[name] = parse_format(text);
  options.on_message = print_message;
  options.on_progress = print_progress;
  return options;
}

CalibrationData read_data(const Model& model, const Arguments& arguments) {
  const DataArguments& data = arguments.data;
  return read_calibration_data(data.path, model, arguments.options.images, print_message,
                               data.limit, data.labels);
}

}  // namespace qfuse::cli
