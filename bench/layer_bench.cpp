// Checks and times the layers of a list on the GPU, one JSON object a line. README.md has the
// method.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "core/elements.h"
#include "core/error.h"
#include "core/files.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/program.h"
#include "support/random_layers.h"
#include "support/run_plan.h"

namespace qfuse {
namespace {

constexpr int kReplays = 7;
constexpr double kFloatTolerance = 2e-3;  // For one layer in TF32 or FP16: docs/architecture.md.

struct Row {
  std::string name;
  plan::Plan plan;
};

/// Scale, bias and ReLU, with input and output in the layer's own type. A stem reads NCHW floats.
Row parse_row(const std::string& line, DType type) {
  std::string name;
  test::ConvCase layer{
      .input = {type}, .allow_tf32 = true, .epilogue = {.relu = true, .outputs = {{type}}}};
  std::istringstream fields(line);
  fields >> name >> layer.batch >> layer.channels >> layer.filters >> layer.groups;
  for (plan::Spatial* triple : {&layer.size, &layer.window.kernel, &layer.window.stride})
    for (std::int64_t& value : *triple) fields >> value;
  if (!fields) fail("expected a name and 13 numbers, but found '{}'", line);
  for (std::size_t axis = 0; axis < 3; ++axis)
    layer.window.padding[axis] = layer.window.kernel[axis] / 2;
  if (layer.channels <= 4) {
    layer.converts_from = DType::f32;
    layer.input.layout.channels_first = true;
  }
  return {name, test::random_convolution(layer)};
}

std::vector<Row> read_rows(const std::string& list, const std::vector<std::string>& names,
                           DType type) {
  std::vector<Row> rows;
  std::istringstream lines(read_file(list));
  for (std::string line; std::getline(lines, line);) {
    std::string name;
    if (!(std::istringstream(line) >> name) || name.starts_with('#')) continue;
    if (names.empty() || std::ranges::count(names, name) > 0) rows.push_back(parse_row(line, type));
  }
  return rows;
}

void check_against_cpu(const cuda::Toolchain& toolchain, const plan::Plan& plan,
                       const cuda::Choice& choice) {
  const std::vector<Tensor> inputs = test::random_inputs(plan, plan.batch);
  const Tensor expected =
      test::run_plan(*cpu::make_backend(), test::without_optional_fusions(plan), inputs).front();
  const Tensor actual = test::run_program(*cuda::make_backend({}),
                                          *cuda::make_program(toolchain, plan, {choice}), inputs)
                            .front();
  const bool agrees = is_integer_code(actual.type())
                          ? actual == expected
                          : test::relative_l2(actual, expected) <= kFloatTolerance;
  if (!agrees)
    fail("{} differs from the CPU: {}", choice.tactic->name(), test::difference(actual, expected));
}

int run(int argc, char** argv) {
  const std::map<std::string, DType> types{
      {"int8", DType::i8}, {"fp16", DType::f16}, {"tf32", DType::f32}};
  std::string precision = "int8";
  std::string list;
  std::string cache_folder;
  std::vector<std::string> names;
  CLI::App app("Checks and times convolution layers on the GPU");
  app.add_option("--precision", precision)->check(CLI::IsMember(types));
  app.add_option("--cache-dir", cache_folder, "Keeps kernels, and the time of every tactic tried");
  app.add_option("LIST_FILE", list)->required();
  app.add_option("NAME", names);
  CLI11_PARSE(app, argc, argv);

  const std::vector<Row> rows = read_rows(list, names, types.at(precision));
  const cuda::Device device(0);
  const cuda::Toolchain toolchain{
      .target = device.target(),
      .cache = std::make_shared<cuda::Cache>(cache_folder, plan::KernelArchive{}, nullptr)};
  std::vector<const plan::Layer*> layers;
  for (const Row& row : rows) layers.push_back(&row.plan.layers.front());
  constexpr auto kSetting = cuda::Stopwatch::Setting::isolated;
  const std::vector<cuda::Choice> choices =
      cuda::Tuner(device.target(), device, toolchain.cache, nullptr, kSetting).choose(layers);

  cuda::Stopwatch stopwatch(device, kSetting);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    nlohmann::json result{{"name", rows[i].name}, {"precision", precision}};
    try {
      const std::shared_ptr<const cuda::Tactic>& tactic = choices[i].tactic;
      if (!tactic) fail("no kernel applies: {}", choices[i].note);
      check_against_cpu(toolchain, rows[i].plan, choices[i]);
      const std::string source = tactic->source(*layers[i]);
      const std::string cubin =
          cuda::compile_all({&source, 1}, toolchain.target, *toolchain.cache, nullptr).front();
      result["us"] = stopwatch.time(*layers[i],
                                    cuda::LoadedLayer(device, *layers[i], tactic, cubin), kReplays);
      result["kernel"] = tactic->name();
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
