// Checks and times the layers of a list on the GPU, one JSON object a line. README.md has the
// method.

#include <CLI/CLI.hpp>
#include <array>
#include <functional>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>
#include <tuple>

#include "core/elements.h"
#include "core/error.h"
#include "core/files.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/program.h"
#include "cuda/tune/tactic_timer.h"
#include "plan/memory/pitch.h"
#include "support/random_layers.h"
#include "support/run_plan.h"

namespace qfuse {
namespace {

constexpr int kReplays = 7;
constexpr std::int64_t kMostCheckedElements = 40'000'000;  // A larger layer gets fewer samples.
constexpr double kFloatTolerance = 2e-3;  // For one layer in TF32 or FP16: docs/architecture.md.
// That error moves some FP8 codes by a step of up to 1/8: the root of their product.
constexpr double kFloat8Tolerance = 1.6e-2;

struct Row {
  std::string name;
  plan::Plan plan;
  std::vector<plan::Layer> apart;  ///< For layers that run as one kernel: those layers.
};

/// As a plan lays out a tensor between two dense convolutions.
test::Layout padded_as_planned(std::int64_t channels, DType type) {
  return {.pitch_alignment = plan::best_pitch_bytes(channels * size_of(type)), .has_padding = true};
}

/// Scale, bias and ReLU, with input and output in the layer's own type. A stem reads NCHW floats.
std::pair<std::string, test::ConvCase> parse_line(const std::string& line, DType type) {
  std::string name;
  test::ConvCase layer{.input = {type},
                       .allow_tf32 = true,
                       .epilogue = {.relu = true, .outputs = {{type}}},
                       .dynamic_batch = true};
  std::istringstream fields(line);
  fields >> name >> layer.batch >> layer.channels >> layer.filters >> layer.groups;
  for (plan::Spatial* triple : {&layer.size, &layer.window.kernel, &layer.window.stride})
    for (std::int64_t& value : *triple) fields >> value;
  if (!fields) fail("expected a name and 13 numbers, but found '{}'", line);
  for (std::size_t axis = 0; axis < 3; ++axis)
    layer.window.padding[axis] = layer.window.kernel[axis] / 2;
  if (layer.groups == 1) {
    layer.input.layout = padded_as_planned(layer.channels, type);
    layer.epilogue.outputs.front().layout = padded_as_planned(layer.filters, type);
  }
  if (layer.channels <= 4) {
    layer.converts_from = DType::f32;
    layer.input.layout.channels_first = true;
  }
  return {name, layer};
}

/// The layers of "A||B||C", which must differ in their filters at most.
plan::Plan in_parallel(const std::string& name,
                       const std::function<test::ConvCase(const std::string&)>& layer_named) {
  constexpr std::string_view kBars = "||";
  const auto geometry = [](const test::ConvCase& layer) {
    return std::tuple(layer.batch, layer.channels, layer.groups, layer.size, layer.window.kernel,
                      layer.window.stride);
  };
  test::ParallelCase merged{layer_named(name.substr(0, name.find(kBars)))};
  for (std::size_t start = 0, end = 0; end != std::string::npos; start = end + kBars.size()) {
    end = name.find(kBars, start);
    const test::ConvCase branch = layer_named(name.substr(start, end - start));
    if (geometry(branch) != geometry(merged.shared) || branch.converts_from)
      fail("the layers of '{}' must differ only in their filters, and be no stems", name);
    merged.branches.push_back({branch.filters, branch.epilogue});
  }
  return test::random_parallel(merged);
}

/// A name is one of the list's, or several as one kernel: DEPTHWISE+POINTWISE, or A||B.
std::vector<Row> read_rows(const std::string& list, std::vector<std::string> names, DType type) {
  const bool all = names.empty();
  std::map<std::string, test::ConvCase> layers;
  std::istringstream lines(read_file(list));
  for (std::string line; std::getline(lines, line);) {
    std::string name;
    if (!(std::istringstream(line) >> name) || name.starts_with('#')) continue;
    layers.insert(parse_line(line, type));
    if (all) names.push_back(name);
  }
  const auto layer_named = [&](const std::string& name) {
    if (!layers.contains(name)) fail("{} has no layer '{}'", list, name);
    return layers.at(name);
  };

  std::vector<Row> rows;
  for (const std::string& name : names) {
    if (name.find("||") != std::string::npos && !layers.contains(name)) {
      const plan::Plan merged = in_parallel(name, layer_named);
      rows.push_back({name, merged, plan::apart(merged.layers.front().stages)});
      continue;
    }
    const std::size_t plus = name.find('+');
    if (plus == std::string::npos || layers.contains(name)) {
      rows.push_back({name, test::random_convolution(layer_named(name))});
      continue;
    }
    const test::ConvCase second = layer_named(name.substr(plus + 1));
    const plan::Plan pair = test::random_separable(
        {layer_named(name.substr(0, plus)), second.filters, second.epilogue});
    rows.push_back({name, pair, test::without_optional_fusions(pair).layers});
  }
  return rows;
}

void check_against_cpu(const cuda::Toolchain& toolchain, const plan::Plan& plan,
                       const cuda::Choice& choice) {
  const std::int64_t sample_elements =
      std::max(plan.inputs.front().shape.back(), plan.outputs.front().shape.back());
  const std::vector<Tensor> inputs = test::random_inputs(
      plan, std::clamp<std::int64_t>(kMostCheckedElements / sample_elements, 1, plan.batch));
  const std::vector<Tensor> expected =
      test::run_plan(*cpu::make_backend(), test::without_optional_fusions(plan), inputs);
  const std::vector<Tensor> actual = test::run_program(
      *cuda::make_backend({}), *cuda::make_program(toolchain, plan, {choice}), inputs);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double tolerance = is_float8(actual[i].type()) ? kFloat8Tolerance : kFloatTolerance;
    const bool agrees = is_integer_code(actual[i].type())
                            ? actual[i] == expected[i]
                            : test::relative_l2(actual[i], expected[i]) <= tolerance;
    if (!agrees)
      fail("{} differs from the CPU: {}", choice.tactic->name(),
           test::difference(actual[i], expected[i]));
  }
}

void compile_shortlists(const cuda::Toolchain& toolchain,
                        const std::vector<const plan::Layer*>& layers) {
  std::vector<std::string> sources;
  for (const plan::Layer* layer : layers) {
    const cuda::Tactics tactics = cuda::shortlist(cuda::find_candidates(*layer, toolchain.target),
                                                  toolchain.target, Effort::exhaustive);
    std::ranges::move(cuda::TacticTimer(toolchain, *layer, tactics).sources(),
                      std::back_inserter(sources));
  }
  cuda::compile_all(sources, toolchain.target, *toolchain.cache, nullptr);
}

int run(int argc, char** argv) {
  const std::map<std::string, DType> types{
      {"int8", DType::i8}, {"fp8", DType::f8e4m3}, {"fp16", DType::f16}, {"tf32", DType::f32}};
  std::string precision = "int8";
  std::string list;
  std::string cache_folder;
  std::vector<std::string> names;
  std::optional<int> older_sm;
  bool tensor_cores = true;
  bool compile_only = false;
  CLI::App app("Checks and times convolution layers on the GPU");
  app.add_option("--precision", precision)->check(CLI::IsMember(types));
  app.add_option("--cache-dir", cache_folder, "Keeps kernels, and the time of every tactic tried");
  app.add_option("--restrict-to", older_sm, "As for qfuse: sm_NN")->transform([](std::string text) {
    return text.erase(0, text.starts_with("sm_") ? 3 : 0);
  });
  app.add_flag("!--no-tensor-cores", tensor_cores, "As for qfuse");
  app.add_flag("--compile-only", compile_only, "Fills the cache with kernels, and runs none");
  app.add_option("LIST_FILE", list)->required();
  app.add_option("NAME", names);
  CLI11_PARSE(app, argc, argv);

  const std::vector<Row> rows = read_rows(list, names, types.at(precision));
  const cuda::Device device(0);
  const cuda::Toolchain toolchain{
      .target = device.target().restricted(older_sm, tensor_cores),
      .cache = std::make_shared<cuda::Cache>(cache_folder, plan::KernelArchive{}, nullptr),
      .warn = [](std::string_view message) { fail("{}", message); }};
  constexpr auto kSetting = cuda::Stopwatch::Setting::isolated;
  cuda::Tuner tuner(toolchain, device, Effort::exhaustive, kSetting);
  std::vector<const plan::Layer*> layers;
  for (const Row& row : rows) {
    layers.push_back(&row.plan.layers.front());
    for (const plan::Layer& layer : row.apart) layers.push_back(&layer);
  }
  if (compile_only) {
    compile_shortlists(toolchain, layers);
    return 0;
  }
  tuner.choose(layers);  // All at once keeps every core compiling; below, they are recalled.

  const auto choice_for = [&](const plan::Layer& layer) {
    cuda::Choice choice = tuner.choose(std::array{&layer}).front();
    if (!choice.tactic) fail("no kernel applies: {}", choice.note);
    return choice;
  };
  cuda::Stopwatch stopwatch(device, kSetting);
  const auto time = [&](const plan::Layer& layer) {
    const std::shared_ptr<const cuda::Tactic> tactic = choice_for(layer).tactic;
    const std::string source = tactic->source(layer);
    const std::string cubin =
        cuda::compile_all({&source, 1}, toolchain.target, *toolchain.cache, nullptr).front();
    return stopwatch.time(layer, cuda::LoadedLayer(device, layer, tactic, cubin), kReplays);
  };
  for (const Row& row : rows) {
    nlohmann::json result{{"name", row.name}, {"precision", precision}};
    try {
      const cuda::Choice choice = choice_for(row.plan.layers.front());
      check_against_cpu(toolchain, row.plan, choice);
      result["us"] = time(row.plan.layers.front());
      result["kernel"] = choice.tactic->name();
      for (const plan::Layer& layer : row.apart)
        result["split_us"] = result.value("split_us", 0.0) + time(layer);
    } catch (const Error& error) {
      result["error"] = error.what();
    }
    std::cout << result << std::endl;
  }
  return 0;
}

}  // namespace
}  // namespace qfuse

int main(int argc, char** argv) try {
  return qfuse::run(argc, argv);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
