#include "arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <climits>

#include "commands.h"
#include "numbers.h"
#include "qfuse/custom.h"
#include "qfuse/error.h"
#include "qfuse/version.h"

namespace qfuse::cli {
namespace {

Device parse_device(const std::string& text) {
  if (text == "cpu") return Device::cpu();
  if (text == "cuda") return Device::cuda();
  if (const auto index = number_after<int>("cuda:", text)) return Device::cuda(*index);
  throw UsageError("--device is '" + text + "'; expected cpu, cuda or cuda:N");
}

template <class Action>
CLI::Option* add_text(CLI::App& command, const char* flag, const char* help, Action action) {
  return command.add_option_function<std::string>(flag, action, help);
}

/// Each use of the flag takes one value, so that it cannot swallow MODEL.
CLI::Option* add_list(CLI::App& command, const char* flag, const char* help,
                      std::vector<std::string>& values) {
  return command.add_option(flag, values, help)->allow_extra_args(false);
}

void add_device_flag(CLI::App& command, Options& options) {
  add_text(command, "--device", "Default: the first GPU, or the CPU on a machine without one",
           [&](const std::string& text) { options.device = parse_device(text); })
      ->type_name("cuda[:N]|cpu");
}

void add_cache_flag(CLI::App& command, Options& options) {
  add_text(command, "--cache-dir", "Default: $QFUSE_CACHE_DIR, else ~/.cache/qfuse",
           [&](const std::string& text) { options.cache_folder = text; })
      ->type_name("FOLDER");
}

void add_operators_flag(CLI::App& command) {
  command
      .add_option_function<std::vector<std::string>>(
          "--operators",
          [](const std::vector<std::string>& libraries) {
            for (const std::string& library : libraries) load_operators(library);
          },
          "A library of custom operators")
      ->allow_extra_args(false)
      ->type_name("FILE.so");
}

LayerPrecision parse_layer_precision(const std::string& text) {
  static const std::map<std::string, DType> kTypes{
      {"fp32", DType::f32}, {"fp16", DType::f16}, {"bf16", DType::bf16}};
  const std::size_t split = text.rfind('=');
  if (split == std::string::npos || !kTypes.contains(text.substr(split + 1)))
    throw UsageError("--layer-precision is '" + text + "'; expected NODE=fp32, fp16 or bf16");
  return {text.substr(0, split), kTypes.at(text.substr(split + 1))};
}

/// `names` are in the order of the enumeration.
template <class Choice>
CLI::Option* add_choice(CLI::App& command, const char* flag, const char* help, auto& choice,
                        const std::vector<std::string>& names) {
  return add_text(command, flag, help,
                  [&choice, names](const std::string& text) {
                    choice = static_cast<Choice>(std::ranges::find(names, text) - names.begin());
                  })
      ->type_name(CLI::detail::join(names, "|"))
      ->check(CLI::IsMember(names).description(""));
}

/// The same, for one that has a default.
template <class Choice>
void add_usual_choice(CLI::App& command, const char* flag, const char* help, Choice& choice,
                      const std::vector<std::string>& names) {
  add_choice<Choice>(command, flag, help, choice, names)
      ->default_str(names[static_cast<std::size_t>(choice)]);
}

void add_image_flags(CLI::App& command, ImageOptions& images) {
  command.option_defaults()->group("Images");
  add_text(command, "--size", "Default: the model's", [&](const std::string& text) {
    const std::size_t cross = text.find('x');
    images.height = number_after<std::int64_t>("", text.substr(0, cross));
    images.width = number_after<std::int64_t>("", text.substr(cross + 1));
    if (images.height.value_or(0) == 0 || images.width.value_or(0) == 0)
      throw UsageError("--size is '" + text + "'; expected a side or HEIGHTxWIDTH, such as 224");
  })->type_name("HEIGHT[xWIDTH]");
  add_choice<ImageOptions::Fit>(command, "--fit",
                                "How an image gets that size. Default: the model's, else crop",
                                images.fit, {"crop", "stretch", "letterbox"});
  command.add_option("--white", images.white, "What a white pixel is, before --mean and --std")
      ->type_name("LEVEL")
      ->capture_default_str();
  const auto add_numbers = [&](const char* flag, std::vector<float>& numbers, const char* help) {
    command.add_option(flag, numbers, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->type_name("R[,G,B]");
  };
  add_numbers("--mean", images.mean, "Taken from each pixel. Default: from the model's metadata");
  add_numbers("--std", images.deviation, "What it is then divided by");
  command.add_flag("--bgr", images.bgr, "The model's first channel is blue");
}

void add_build_flags(CLI::App& command, Arguments& arguments) {
  Options& options = arguments.options;
  command.option_defaults()->group("Building");
  add_device_flag(command, options);
  add_text(command, "--target", "Build for this kind of GPU without timing; needs no GPU",
           [&](const std::string& text) { options.target_sm = parse_sm("--target", text); })
      ->type_name("sm_NN");
  add_text(
      command, "--restrict-to", "Use only the kernels and shared memory of this older GPU",
      [&](const std::string& text) { options.restrict_to_sm = parse_sm("--restrict-to", text); })
      ->type_name("sm_NN");
  add_choice<Effort>(command, "--effort",
                     "How many kernels to time for each layer. Default: normal", options.effort,
                     {"none", "quick", "normal", "exhaustive"});
  add_list(command, "--shape", "The shape of an input with symbolic dimensions", arguments.shapes)
      ->type_name("[NAME=]8x3x224x224");
  add_list(command, "--min-shape", "The smallest shape that flexible kernels must cover",
           arguments.min_shapes)
      ->type_name("[NAME=]SHAPE");
  add_list(command, "--max-shape", "Likewise the largest", arguments.max_shapes)
      ->type_name("[NAME=]SHAPE");
  CLI::Option* fixed = command.add_flag_callback(
      "--no-flexible", [&] { options.flexible = false; },
      "Leave out the kernels for any input size");
  fixed->excludes(command.add_flag_callback(
      "--flexible", [&] { options.flexible = true; },
      "Add them to an engine file that lacks them"));
  add_list(command, "--input-format",
           "An input's type and layout, such as fp16:hwc8, or rgb, bgr or nv12 for frames",
           arguments.input_formats)
      ->type_name("[NAME=]FORMAT");
  add_list(command, "--output-format", "Likewise for an output", arguments.output_formats)
      ->type_name("[NAME=]FORMAT");
  CLI::Option* fp16 = command.add_flag_callback(
      "--fp16", [&] { options.fp16 = true; }, "Let float32 layers run in half precision");
  fp16->excludes(command.add_flag_callback(
      "--bf16", [&] { options.bf16 = true; }, "Let float32 layers run in bfloat16"));
  command.add_flag_callback(
      "--no-tf32", [&] { options.tf32 = false; }, "Multiply float32 in full precision");
  command.add_flag_callback(
      "--no-tensor-cores", [&] { options.tensor_cores = false; }, "Use only the CUDA cores");
  command
      .add_option_function<std::vector<std::string>>(
          "--layer-precision",
          [&](const std::vector<std::string>& entries) {
            for (const std::string& entry : entries)
              options.layer_precisions.push_back(parse_layer_precision(entry));
          },
          "An exception to --fp16 or --bf16; * stands for any text")
      ->allow_extra_args(false)
      ->type_name("NODE=TYPE");
  command
      .add_option("--max-dynamic-size", options.max_dynamic_size,
                  "The most that a size which depends on the data may be")
      ->type_name("N");
  command
      .add_option("--max-iterations", options.max_iterations,
                  "The most iterations of a loop that the data ends")
      ->type_name("N");
  add_list(command, "--disable-pass", "Leave out a rewrite or a fusion", options.disabled_passes)
      ->type_name("NAME")
      ->check(CLI::IsMember(pass_names()).description(""));
  add_cache_flag(command, options);
  add_text(command, "--timing-cache", "A file of kernels and timings, to read and add to",
           [&](const std::string& text) { options.timing_cache = text; })
      ->type_name("FILE");
  add_operators_flag(command);
  add_image_flags(command, options.images);
  command.option_defaults()->group("Options");
}

void add_commands(CLI::App& app, Arguments& arguments) {
  const auto add = [&](const char* name, void (*action)(const Arguments&), const char* help) {
    CLI::App* command = app.add_subcommand(name, help);
    command->callback([&arguments, action] { arguments.command = action; });
    command->add_option("MODEL", arguments.model, "An ONNX file or an engine file")
        ->type_name("FILE")
        ->required();
    add_build_flags(*command, arguments);
    return command;
  };
  const auto add_inputs = [&](CLI::App* command, const char* help) {
    add_list(*command, "--input", help, arguments.inputs)->type_name("[NAME=]FILE.npy");
  };
  const auto add_json = [&](CLI::App* command) {
    command->add_option("--json", arguments.json_file, "Write JSON too; with -, print only that")
        ->type_name("FILE");
  };

  CLI::App* command = add("run", run, "Run a model on .npy files or photos");
  add_inputs(command, "Once for each input: an array, a photo or a folder of photos");
  add_list(*command, "--output", "Once for each output to keep", arguments.outputs)
      ->type_name("[NAME=]FILE.npy");

  command = add("build", build, "Compile and tune a model, and save it as an engine file");
  command->add_option("-o,--output", arguments.engine_file, "The engine file to write")
      ->type_name("FILE.qfe")
      ->required();

  command = add("bench", bench, "Time a model, from input to output on the device");
  add_inputs(command, "Default: generated inputs");
  add_json(command);
  command->add_flag("--profile", arguments.benchmark.profile, "Also time each layer");
  const auto add_seconds = [&](const char* flag, double& seconds, const char* help) {
    command->add_option(flag, seconds, help)
        ->type_name("SECONDS")
        ->capture_default_str()
        ->check(CLI::Range(0.0, 3600.0).description(""));
  };
  add_seconds("--warm-up", arguments.benchmark.warm_up_seconds, "How long to run first");
  add_seconds("--duration", arguments.benchmark.seconds, "How long to measure");

  command = add("explain", explain, "Show which nodes became which kernel, and what did not fuse");
  add_json(command);
  command->add_option("--svg", arguments.svg_file, "Draw the layers too; with -, print only that")
      ->type_name("FILE");

  command = add("check", check, "Compare each layer with the graph as ONNX defines it");
  add_inputs(command, "Default: generated inputs");

  add_json(add("eval", eval, "Compare a model's outputs with a reference model's, or with labels"));

  command = add("triton", triton, "Build a model into a repository of Triton Inference Server");
  TritonArguments& server = arguments.triton;
  command->add_option("-o,--output", server.repository, "The repository")
      ->type_name("FOLDER")
      ->required();
  command->add_option("--name", server.name, "Default: that of the model's file")
      ->type_name("NAME");
  command->add_option("--max-batch", server.largest_batch, "The largest batch that Triton forms")
      ->type_name("N")
      ->capture_default_str()
      ->check(CLI::Range(1, INT_MAX).description(""));
}

void add_data_flags(CLI::App& command, DataArguments& data) {
  command.option_defaults()->group("Data");
  command.add_option("--data", data.path, "A folder of images or arrays, or one .npy or .npz file")
      ->type_name("FOLDER");
  command
      .add_option("--labels", data.labels, "Each sample's class, as an array or as lines of text")
      ->type_name("FILE");
  command.add_option("--limit", data.limit, "Take at most this many samples, evenly spread")
      ->type_name("N")
      ->check(CLI::Range(1, INT_MAX).description(""));
}

void add_budget_flags(CLI::App& command, QuantizeOptions& options) {
  command.option_defaults()->group("Accuracy");
  const auto add_percent = [&](const char* flag, std::optional<double>& share, const char* help) {
    return add_text(command, flag, help, [flag, &share](const std::string& text) {
      const auto percent =
          number_after<double>("", text.ends_with('%') ? text.substr(0, text.size() - 1) : text);
      if (!percent || !(*percent >= 0))
        throw UsageError(flag + (" is '" + text + "'; expected a percentage, such as 2.5"));
      share = *percent / 100;
    });
  };
  add_percent(
      "--max-error", options.max_error,
      "Keep layers in float until the output's error is within this; inf keeps none. Default: 15")
      ->type_name("PERCENT");
  add_percent("--max-loss", options.max_loss,
              "Or until top-1 accuracy falls by at most this. Default with --labels: 1")
      ->type_name("POINTS");
  command.add_flag("--force", options.force, "Write the model even if it misses that");
}

void add_eval_flags(CLI::App& command, Arguments& arguments) {
  command.add_option("--reference", arguments.reference, "The model to compare it with")
      ->type_name("FILE");
  add_data_flags(command, arguments.data);
  command.get_option("--data")->required();
}

void add_calibration_flags(CLI::App& command, QuantizeOptions& options) {
  command.option_defaults()->group("Quantizing");
  add_usual_choice(command, "--format", "Of weights and activations", options.format,
                   {"int8", "fp8"});
  add_usual_choice(command, "--method", "How each tensor's range is chosen", options.method,
                   {"minmax", "percentile", "entropy", "mse"});
  command.add_option("--percentile", options.percentile, "For --method percentile")
      ->type_name("P")
      ->capture_default_str()
      ->check(CLI::Range(50.0, 100.0).description(""));
  add_usual_choice(command, "--codes", "Of INT8 activations; TensorRT needs symmetric",
                   options.codes, {"mixed", "symmetric", "asymmetric"});
  add_list(command, "--keep-float", "Leave this node in float; * stands for any text",
           options.keep_float)
      ->type_name("NAME");
  command.add_option("--keep-worst", options.keep_worst, "And the N layers with the largest error")
      ->type_name("N")
      ->check(CLI::Range(0, INT_MAX).description(""));
  add_text(command, "--read-cache", "Take ranges from a TensorRT calibration cache",
           [&](const std::string& text) { options.read_cache = text; })
      ->type_name("FILE");
  add_text(command, "--write-cache", "Write one", [&](const std::string& text) {
    options.write_cache = text;
  })->type_name("FILE");
}

void add_quantize_command(CLI::App& app, Arguments& arguments) {
  QuantizeArguments& own = arguments.quantize;
  CLI::App& command =
      *app.add_subcommand("quantize", "Calibrate a float model, and save it with Q/DQ nodes");
  command.callback([&] {
    arguments.command = quantize;
    // Neither flag may be ignored in silence.
    if (command.count("--percentile") > 0 && command.count("--method") == 0)
      own.options.method = QuantizeOptions::Method::percentile;
    if (command.count("--percentile") > 0 &&
        own.options.method != QuantizeOptions::Method::percentile)
      throw UsageError("--percentile is given, but --method is another; give only one");
    if (command.count("--codes") > 0 && own.options.format != QuantizeOptions::Format::int8)
      throw UsageError("--codes is for INT8, but --format is fp8; give only one");
  });
  command.add_option("MODEL", arguments.model, "An ONNX file or an engine file")
      ->type_name("FILE")
      ->required();
  command.add_option("-o,--output", own.onnx_file, "The model to write")
      ->type_name("FILE.onnx")
      ->required();
  command.add_option("--json", arguments.json_file, "Write JSON too; with -, print only that")
      ->type_name("FILE");
  add_device_flag(command, own.options.run);
  add_cache_flag(command, own.options.run);
  add_operators_flag(command);
  add_budget_flags(command, own.options);
  add_calibration_flags(command, own.options);
  add_data_flags(command, arguments.data);
  add_image_flags(command, arguments.options.images);
}

void add_refit_command(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("refit", "Put new weights into an engine file");
  command.callback([&] { arguments.command = refit; });
  const auto add_file = [&](const char* flag, std::string& file, const char* help) {
    command.add_option(flag, file, help)->type_name("FILE")->required();
  };
  add_file("ENGINE", arguments.model, "The engine file");
  add_file("MODEL", arguments.weights, "The same network, with the new weights and scales");
  add_file("-o,--output", arguments.engine_file, "The engine file to write; it may be ENGINE");
  add_operators_flag(command);
}

}  // namespace

std::optional<Arguments> parse_arguments(int count, const char* const* words) {
  Arguments arguments;
  CLI::App app("Compiles quantized convolutional networks into fused kernels, and runs them.",
               "qfuse");
  app.set_version_flag("--version", "qfuse " + std::string(version()));
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(32);
  add_commands(app, arguments);
  add_eval_flags(*app.get_subcommand("eval"), arguments);
  add_quantize_command(app, arguments);
  add_refit_command(app, arguments);
  app.add_subcommand("trtexec", "Build and time a model with the flags of TensorRT's trtexec");
  try {
    app.parse(count, words);
  } catch (const CLI::Success& answer) {
    app.exit(answer);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  if (arguments.command == nullptr)
    throw UsageError(
        "no command; expected run, build, refit, bench, explain, check, eval, quantize, triton or "
        "trtexec");
  if (arguments.options.target_sm && arguments.options.device == Device::cpu())
    throw UsageError("--target names a GPU, but --device is cpu; give only one");
  if (arguments.options.restrict_to_sm && arguments.options.device == Device::cpu())
    throw UsageError("--restrict-to names a GPU, but --device is cpu; give only one");
  return arguments;
}

Shape parse_shape(std::string_view text, std::string_view flag) {
  Shape shape;
  for (std::size_t start = 0, end = 0; end < text.size() || shape.empty(); start = end + 1) {
    end = std::min(text.find('x', start), text.size());
    const auto extent = number_after<std::int64_t>("", text.substr(start, end - start));
    if (!extent || *extent == 0)
      throw UsageError(std::string(flag) + " is '" + std::string(text) +
                       "'; expected positive extents, such as 8x3x224x224");
    shape.push_back(*extent);
  }
  return shape;
}

int parse_sm(const std::string& flag, const std::string& text) {
  // nvcc's names for a GPU's or a family's own instructions are as sm_90a and sm_100f.
  const std::string number =
      text.ends_with('a') || text.ends_with('f') ? text.substr(0, text.size() - 1) : text;
  if (const auto sm = number_after<int>("sm_", number)) return *sm;
  throw UsageError(flag + " is '" + text + "'; expected sm_NN, such as sm_90");
}

PortFormat parse_format(std::string_view text) {
  try {
    return parse_port_format(text);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

}  // namespace qfuse::cli
