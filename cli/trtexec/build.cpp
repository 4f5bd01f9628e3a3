#include "trtexec/build.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>

#include "arguments.h"
#include "console.h"
#include "port_values.h"
#include "qfuse/error.h"
#include "trtexec/lists.h"
#include "trtexec/log.h"
#include "trtexec/precision.h"

namespace qfuse::cli::trtexec {
namespace {

struct ShapeFlag {
  std::string name;
  NamedShapes shapes;
};

void require_at_most(const ShapeFlag& small, const ShapeFlag& large) {
  for (const auto& [input, shape] : small.shapes) {
    const auto bound = large.shapes.find(input);
    if (bound != large.shapes.end() && !std::ranges::equal(shape, bound->second, std::less_equal{}))
      throw UsageError(small.name + " gives '" + input + "' the shape " + to_string(shape) +
                       ", and " + large.name + " " + to_string(bound->second) +
                       "; expected as many extents, and none of the first larger");
  }
}

/// Whether the range leaves only the batch size open, which needs no flexible kernels.
bool has_one_size(const NamedShapes& least, const NamedShapes& most) {
  const auto is_same = [](const auto& small, const auto& large) {
    const Shape& shape = small.second;
    return small.first == large.first &&
           (shape.empty() || std::equal(shape.begin() + 1, shape.end(), large.second.begin() + 1));
  };
  return !least.empty() && std::ranges::equal(least, most, is_same);
}

void add_shapes(const Flags& flags, const Model& model, Options& options) {
  const auto read = [&](const std::string& name, const std::string& text) {
    return ShapeFlag{name, shapes_of_inputs(name, text, model)};
  };
  const ShapeFlag least = read("--minShapes", flags.min_shapes);
  const ShapeFlag best = read("--optShapes", flags.opt_shapes);
  const ShapeFlag most = read("--maxShapes", flags.max_shapes);
  const ShapeFlag run = read("--shapes", flags.shapes);
  for (const ShapeFlag* inner : {&best, &run, &most}) {
    require_at_most(least, *inner);
    require_at_most(*inner, most);
  }
  for (const ShapeFlag* flag : {&best, &run, &most, &least})
    options.shapes.insert(flag->shapes.begin(), flag->shapes.end());
  options.min_shapes = least.shapes;
  options.max_shapes = most.shapes;
  options.flexible = !has_one_size(least.shapes, most.shapes);
}

void add_formats(const std::string& flag, const std::string& text,
                 const std::vector<PortInfo>& ports, Options& options) {
  const std::vector<std::string> items = split_list(text);
  if (items.size() > 1 && items.size() != ports.size())
    throw Error(flag + " has " + std::to_string(items.size()) + " formats; expected " +
                std::to_string(ports.size()) + ", one for each such tensor, or one for all");
  std::vector<PortFormat> formats;
  for (const std::string& item : items) {
    const std::string first = item.substr(0, item.find('+'));
    if (first != item) log(Level::info, std::string(flag).append(": taking ").append(first));
    formats.push_back(parse_format(first));
  }
  for (std::size_t i = 0; i < ports.size() && !formats.empty(); ++i) {
    PortFormat format = formats[formats.size() > 1 ? i : 0];
    // Scripts give fp32:chw to every model, also to one with indices or codes at its ports.
    if (format.type && is_wide_float(*format.type) && !is_wide_float(ports[i].type)) {
      log(Level::warning,
          flag + " leaves the type of '" + ports[i].name + "', which is " + describe(ports[i]));
      format.type.reset();
    }
    options.formats[ports[i].name] = format;
  }
}

bool has_build_flags(const Flags& flags) {
  const std::array texts{&flags.onnx,          &flags.calibration_cache, &flags.layer_precisions,
                         &flags.min_shapes,    &flags.opt_shapes,        &flags.max_shapes,
                         &flags.input_formats, &flags.output_formats,    &flags.debug_tensors};
  return flags.fp16 || flags.bf16 || flags.int8 || flags.fp8 || flags.best || flags.no_tf32 ||
         !std::ranges::all_of(texts, &std::string::empty);
}

void log_message(Severity severity, std::string_view message) {
  log(severity == Severity::warning ? Level::warning : Level::info, message);
}

/// The library advises "--shape x=1x3x8x8", which is "--shapes=x:1x3x8x8" here.
std::string with_own_shape_flag(std::string message) {
  constexpr std::string_view kAdvice = "as in --shape ";
  if (const std::size_t start = message.find(kAdvice); start != std::string::npos) {
    if (const std::size_t sign = message.rfind('='); sign != std::string::npos) message[sign] = ':';
    message.replace(start, kAdvice.size(), "as in --shapes=");
  }
  return message;
}

}  // namespace

Model load_model(const Flags& flags) {
  if (flags.load_engine.empty()) return Model::load(flags.onnx);
  try {
    Model model = Model::load(flags.load_engine);
    if (model.is_engine_file()) return model;
    throw Error("'" + flags.load_engine + "' is an ONNX model; expected an engine file");
  } catch (const Error& error) {
    throw Error(std::string(error.what()) +
                "\n  help: --loadEngine takes qfuse's engines, and not TensorRT's; make one with "
                "--onnx and --saveEngine");
  }
}

Engine build_engine(const Flags& flags, const Model& model) {
  Options options{.device = flags.device,
                  .target_sm = flags.target_sm,
                  .on_message = log_message,
                  .on_progress = print_progress,
                  .timing_cache = flags.timing_cache,
                  .specialize_after = 0};
  if (!flags.load_engine.empty()) {
    if (has_build_flags(flags))
      log(Level::warning,
          "The flags for building have no effect: --loadEngine runs the engine as it was built");
    return Engine::build(model, options);
  }

  options.tune = true;
  options.effort = flags.effort;
  add_shapes(flags, model, options);
  add_formats("--inputIOFormats", flags.input_formats, model.inputs(), options);
  add_formats("--outputIOFormats", flags.output_formats, model.outputs(), options);
  const Model typed =
      apply_precision(flags, model.with_outputs(split_list(flags.debug_tensors)), options);
  try {
    return Engine::build(typed, options);
  } catch (const Error& error) {
    throw Error(with_own_shape_flag(error.what()));
  }
}

void time_loading(const Engine& engine) {
  constexpr int kLoads = 20;
  const std::string bytes = engine.to_bytes();
  const auto load_ms = [&] {
    const auto start = std::chrono::steady_clock::now();
    const ExecutionContext context =
        Engine::build(Model::from_bytes(bytes), {.device = engine.device()}).create_context();
    const auto taken = std::chrono::steady_clock::now() - start;
    return std::chrono::duration<double, std::milli>(taken).count();
  };
  const std::string first = decimal(load_ms());
  log(Level::info, "First deserialization time = " + first + " milliseconds");
  double total = 0;
  for (int i = 0; i < kLoads; ++i) total += load_ms();
  log(Level::info, "Total deserialization time = " + decimal(total) + " milliseconds in " +
                       std::to_string(kLoads) +
                       " iterations, average time = " + decimal(total / kLoads) +
                       " milliseconds, first time = " + first + " milliseconds.");
}

}  // namespace qfuse::cli::trtexec
