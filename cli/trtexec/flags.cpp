#include "trtexec/flags.h"

#include <algorithm>
#include <array>
#include <limits>

#include "arguments.h"
#include "numbers.h"
#include "trtexec/idle_flags.h"
#include "trtexec/lists.h"

namespace qfuse::cli::trtexec {
namespace {

/// What follows a flag's `=`.
struct Value {
  std::string flag;
  std::string text;

  [[noreturn]] void refuse(const std::string& expected) const {
    throw UsageError(flag + " is '" + text + "'; expected " + expected);
  }

  template <class Number>
  Number number(int least, int most = std::numeric_limits<int>::max()) const {
    const std::optional<Number> found = number_after<Number>("", text);
    if (!found || *found < least || *found > most)
      refuse(std::string(std::is_integral_v<Number> ? "a whole number" : "a number") + " from " +
             std::to_string(least) +
             (most < std::numeric_limits<int>::max() ? " to " + std::to_string(most) : " up"));
    return *found;
  }

  void require_one_of(std::initializer_list<std::string_view> choices) const {
    if (std::ranges::find(choices, text) != choices.end()) return;
    std::string listed;
    for (const std::string_view choice : choices)
      listed.append(listed.empty() ? "" : " or ").append(choice);
    refuse(listed);
  }
};

struct Flag {
  std::string_view name;
  std::string_view value;  ///< For the help; empty if it takes none.
  void (*apply)(Flags&, const Value&);
  std::string_view help;
};

template <std::string Flags::*kMember>
void set_text(Flags& flags, const Value& value) {
  flags.*kMember = value.text;
}

/// Lists may also be spread over several uses of their flag.
template <std::string Flags::*kMember>
void add_to_list(Flags& flags, const Value& value) {
  flags.*kMember += ((flags.*kMember).empty() ? "" : ",") + value.text;
}

template <bool Flags::*kMember, bool kState = true>
void set_switch(Flags& flags, const Value&) {
  flags.*kMember = kState;
}

void is_always_so(Flags&, const Value&) {}

void set_constraints(Flags& flags, const Value& value) {
  value.require_one_of({"none", "prefer", "obey"});
  flags.obeys_precisions = value.text != "none";
}

void set_verbosity(Flags& flags, const Value& value) {
  value.require_one_of({"detailed", "layer_names_only", "none", "verbose", "default"});
  flags.detailed_layers = value.text == "detailed" || value.text == "verbose";
}

void set_percentiles(Flags& flags, const Value& value) {
  flags.percentiles.clear();
  for (const std::string& item : split_list(value.text))
    flags.percentiles.push_back(Value{value.flag, item}.number<double>(0, 100));
}

void set_device(Flags& flags, const Value& value) {
  const std::optional<int> index = number_after<int>("", value.text);
  if (!index && value.text != "cpu") value.refuse("a GPU's number, or cpu");
  flags.device = index ? Device::cuda(*index) : Device::cpu();
}

void set_duration(Flags& flags, const Value& value) {
  flags.is_endless = value.text == "-1";
  if (!flags.is_endless) flags.seconds = value.number<double>(0);
}

void set_streams(Flags& flags, const Value& value) { flags.streams = value.number<int>(1); }

constexpr std::array kFlags{
    Flag{"onnx", "FILE", set_text<&Flags::onnx>, "The model to build"},
    Flag{"loadEngine", "FILE", set_text<&Flags::load_engine>, "An engine file to run instead"},
    Flag{"saveEngine", "FILE", set_text<&Flags::save_engine>, "Write an engine file"},
    Flag{"timingCacheFile", "FILE", set_text<&Flags::timing_cache>,
         "Kernels and timings to read and add to"},
    Flag{"skipInference", "", set_switch<&Flags::skip_inference>, "Only build"},
    Flag{"buildOnly", "", set_switch<&Flags::skip_inference>, "The same"},

    Flag{"fp16", "", set_switch<&Flags::fp16>, "Let float32 layers run in half precision"},
    Flag{"bf16", "", set_switch<&Flags::bf16>, "Let float32 layers run in bfloat16"},
    Flag{"int8", "", set_switch<&Flags::int8>,
         "Quantize a float model, with --calib's ranges or made-up ones"},
    Flag{"fp8", "", set_switch<&Flags::fp8>,
         "Quantize a float model to FP8, with --calib's ranges"},
    Flag{"best", "", set_switch<&Flags::best>, "--int8 and --fp16"},
    Flag{"calib", "FILE", set_text<&Flags::calibration_cache>, "A calibration cache"},
    Flag{"stronglyTyped", "", set_switch<&Flags::strongly_typed>, "Keep the model's own types"},
    Flag{"noTF32", "", set_switch<&Flags::no_tf32>, "Multiply float32 in full precision"},
    Flag{"precisionConstraints", "obey|prefer|none", set_constraints,
         "Whether --layerPrecisions holds"},
    Flag{"layerPrecisions", "NODE:TYPE,...", add_to_list<&Flags::layer_precisions>,
         "A name may hold one *; the last entry wins"},

    Flag{"shapes", "NAME:1x3x224x224,...", add_to_list<&Flags::shapes>, "The shapes to run"},
    Flag{"optShapes", "...", add_to_list<&Flags::opt_shapes>, "The shapes to tune for"},
    Flag{"minShapes", "...", add_to_list<&Flags::min_shapes>,
         "The smallest that run without compiling"},
    Flag{"maxShapes", "...", add_to_list<&Flags::max_shapes>, "Likewise the largest"},
    Flag{"inputIOFormats", "TYPE:LAYOUT,...", add_to_list<&Flags::input_formats>,
         "One for each input, or one for all"},
    Flag{"outputIOFormats", "...", add_to_list<&Flags::output_formats>, "Likewise for outputs"},
    Flag{"loadInputs", "NAME:FILE,...", add_to_list<&Flags::load_inputs>,
         "Raw bytes; default: generated inputs"},
    Flag{"markDebug", "TENSOR,...", add_to_list<&Flags::debug_tensors>,
         "Make these inner tensors outputs too"},
    Flag{"builderOptimizationLevel", "0..5",
         [](Flags& flags, const Value& value) {
           using enum Effort;
           constexpr std::array kLevels{none, quick, quick, normal, exhaustive, exhaustive};
           flags.effort = kLevels.at(value.number<int>(0, 5));
         },
         "The effort: 0 is none, 1 and 2 quick, 3 normal, 4 and 5 exhaustive"},

    Flag{"warmUp", "MS",
         [](Flags& flags, const Value& value) { flags.warm_up_ms = value.number<double>(0); },
         "Default: 200"},
    Flag{"duration", "SECONDS", set_duration, "Default: 3; -1 runs until it is stopped"},
    Flag{"timeDeserialize", "", set_switch<&Flags::times_loading>,
         "Time how long the engine takes to load, and exit"},
    Flag{"iterations", "N",
         [](Flags& flags, const Value& value) { flags.iterations = value.number<int>(0); },
         "The fewest runs; default: 10"},
    Flag{"avgRuns", "N",
         [](Flags& flags, const Value& value) { flags.averaged_runs = value.number<int>(1); },
         "The runs in each printed average; default: 10"},
    Flag{"percentile", "P,...", set_percentiles, "Default: 90,95,99"},
    Flag{"device", "N|cpu", set_device, "Default: the first GPU if there is one, else the CPU"},
    Flag{"target", "sm_NN",
         [](Flags& flags, const Value& value) {
           flags.target_sm = parse_sm(value.flag, value.text);
         },
         "Build for this kind of GPU without timing; needs no GPU"},
    Flag{"infStreams", "N", set_streams, "Contexts that run at once"},
    Flag{"streams", "N", set_streams, "The same"},
    Flag{"noDataTransfers", "", set_switch<&Flags::transfers, false>, "Time no copies"},
    Flag{"includeDataTransfers", "", set_switch<&Flags::transfers>, "The default"},
    Flag{"useCudaGraph", "", is_always_so, "Always so"},
    Flag{"useSpinWait", "", is_always_so, "The driver's default"},
    Flag{"separateProfileRun", "", is_always_so, "Always so"},

    Flag{"verbose", "", set_switch<&Flags::verbose>, "Also print what qfuse explain does"},
    Flag{"profilingVerbosity", "detailed|layer_names_only|none", set_verbosity,
         "Of the layer information; default: detailed"},
    Flag{"nvtxMode", "...", set_verbosity, "The same"},
    Flag{"dumpLayerInfo", "", set_switch<&Flags::dump_layers>, "Print the layers"},
    Flag{"dumpProfile", "", set_switch<&Flags::dump_profile>, "Print each layer's time"},
    Flag{"dumpOutput", "", set_switch<&Flags::dump_output>, "Print the outputs"},
    Flag{"dumpRawBindingsToFile", "", set_switch<&Flags::dump_raw_bindings>,
         "Write the bytes of each input and output"},
    Flag{"saveDebugTensors", "TENSOR:FILE,...", add_to_list<&Flags::debug_files>,
         "Write the bytes of marked tensors"},
    Flag{"exportLayerInfo", "FILE", set_text<&Flags::layers_file>, "The layers as JSON"},
    Flag{"exportProfile", "FILE", set_text<&Flags::profile_file>, "Each layer's time as JSON"},
    Flag{"exportOutput", "FILE", set_text<&Flags::output_file>, "The outputs as JSON"},
    Flag{"exportTimes", "FILE", set_text<&Flags::times_file>, "Each run's times as JSON"},
    Flag{"help", "", set_switch<&Flags::help>, "Print this"},
};

void apply_word(const std::string& word, Flags& flags) {
  const std::size_t equals = std::min(word.find('='), word.size());
  const Value value{word.substr(0, equals), word.substr(std::min(equals + 1, word.size()))};
  if (!word.starts_with("--"))
    throw UsageError("'" + word + "' is no flag; expected --NAME or --NAME=VALUE");
  const std::string name = value.flag.substr(2);
  if (const std::optional<std::string_view> reason = why_idle(name)) {
    flags.notices.push_back(value.flag + " has no effect: " + std::string(*reason));
    return;
  }

  const auto* flag = std::ranges::find(kFlags, name, &Flag::name);
  if (flag == kFlags.end()) throw UsageError("Unknown option: " + value.flag);
  if (flag->value.empty() && equals < word.size())
    throw UsageError(value.flag + " takes no value, but has '" + value.text + "'");
  if (!flag->value.empty() && value.text.empty())
    throw UsageError(value.flag + " has no value; expected " + value.flag + "=" +
                     std::string(flag->value));
  flag->apply(flags, value);
}

}  // namespace

Flags parse_flags(std::span<const std::string> words) {
  Flags flags;
  for (const std::string& word : words) apply_word(word == "-h" ? "--help" : word, flags);
  if (!flags.help && flags.onnx.empty() && flags.load_engine.empty())
    throw UsageError("no model; expected --onnx=FILE or --loadEngine=FILE");
  if (flags.target_sm && flags.device == Device::cpu())
    throw UsageError("--target names a GPU, but --device is cpu; give only one");
  return flags;
}

std::string help_text() {
  constexpr std::size_t kColumn = 36;
  std::string text =
      "Builds and times a model as TensorRT's trtexec does.\nUsage: qfuse trtexec FLAGS...\n\n";
  for (const Flag& flag : kFlags) {
    std::string usage = "  --" + std::string(flag.name);
    if (!flag.value.empty()) usage.append("=").append(flag.value);
    usage += usage.size() < kColumn ? std::string(kColumn - usage.size(), ' ')
                                    : '\n' + std::string(kColumn, ' ');
    text.append(usage).append(flag.help).append("\n");
  }
  return text + "\nFlags that mean nothing here, such as --workspace, only print a notice.\n";
}

}  // namespace qfuse::cli::trtexec
