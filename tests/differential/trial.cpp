// Builds and runs models for trial.py: a line of JSON on standard input asks, and one answers.

#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "check/check.h"
#include "core/elements.h"
#include "core/error.h"
#include "core/files.h"
#include "cuda/jit/lookups.h"
#include "cuda/runtime/device.h"
#include "differential/seeded_backend.h"
#include "engine/builder.h"
#include "engine/inputs.h"
#include "report/check.h"
#include "report/summary.h"

namespace qfuse::test {
namespace {

using Json = nlohmann::json;

std::shared_ptr<SeededBackend> open_backend(const Json& request) {
  const Draw draw{request.at("seed"), request.at("round")};
  if (request.at("device") == "cpu") return std::make_shared<SeededBackend>(draw);
  cuda::Target whole = cuda::Target::typical(90);
  if (request.at("device") == "cuda") {
    static const cuda::Device kDevice(0);  // Keeps the context between requests.
    whole = kDevice.target();
  }
  const int sm = std::min(whole.sm, request.value("restrict_to", whole.sm));
  return std::make_shared<SeededBackend>(draw,
                                         whole.restricted(sm, request.value("tensor_cores", true)),
                                         request.at("cache").get<std::string>());
}

graph::Tensors read_inputs(const graph::Graph& graph, const Json& shapes,
                           const std::filesystem::path& folder) {
  graph::Tensors inputs;
  for (const graph::Port& port : graph.inputs()) {
    const std::string& name = graph.name(port.value);
    Tensor& input = inputs[name] = Tensor(graph.type(port.value), shapes.at(name).get<Shape>());
    const std::string bytes = read_file(folder / name);
    ensure(bytes.size() == input.bytes().size(), "an input's file must fit its shape");
    std::ranges::copy(std::as_bytes(std::span(bytes)), input.bytes().begin());
  }
  return inputs;
}

engine::Built build(const engine::Source& source, const Json& request, const graph::Tensors& inputs,
                    std::shared_ptr<plan::Backend> backend) {
  Options options{.device = Device::cpu(),
                  .shapes = engine::shapes_of(inputs),
                  .fp16 = request.at("precision") == "fp16",
                  .tf32 = request.at("precision") == "tf32",
                  .bf16 = request.at("precision") == "bf16"};
  for (auto& [name, shape] : options.shapes) shape.front() = request.at("planned_batch");
  const std::vector<std::string> passes = engine::pass_names();
  for (const std::size_t number : request.at("disabled"))
    options.disabled_passes.push_back(passes[number % passes.size()]);

  // The builder opens a back end of its own, but specialises with whichever it is handed.
  engine::Built base = engine::build(source, options, {});
  base.backend = std::move(backend);
  return engine::specialize(source.graph, base, engine::shapes_of(inputs));
}

/// The most that a convolution after the first stage has.
std::int64_t link_weight_bytes(const plan::Layer& layer) {
  std::int64_t most = 0;
  for (const plan::Stage& stage : layer.stages)
    if (const auto* conv = stage.as<plan::Convolution>(); conv && layer.source_of(stage))
      most = std::max(most, std::ssize(conv->weights.bytes()));
  return most;
}

Json describe(const plan::Program& program) {
  Json layers = Json::array();
  for (const plan::Layer& layer : program.plan().layers) {
    const bool starts_pointwise = layer.stages.size() > 1 && layer.head().as<plan::Pointwise>();
    const plan::Stage& last = layer.stages.back();
    layers.push_back({{"kernel", program.kernel(layers.size()).name},
                      {"nodes", layer.nodes()},
                      {"operands", layer.operands().size()},
                      {"writes_codes", is_quantized(layer.first_output().type)},
                      {"precision", report::precision_of(layer)},
                      {"parallel", layer.is_side_by_side() && layer.head().as<plan::Convolution>()},
                      {"phase", plan::is_phase(layer.head())},
                      {"moments", layer.stages.size() > 1 && last.as<plan::Reduction>() &&
                                      plan::gives_parts(last)},
                      {"sums", last.as<plan::PartialSums>() != nullptr},
                      {"prologue", starts_pointwise && layer.kind == "chain"},
                      {"norm", layer.kind == "chain" && plan::standardizes_pixels(layer.head())},
                      {"link_bytes", link_weight_bytes(layer)},
                      {"lookups", cuda::shared_bytes_for_lookups(layer) > 0},
                      {"converts", starts_pointwise && layer.kind.empty()}});
  }
  return layers;
}

enum class Pace : std::uint8_t { at_once, layer_by_layer };

/// As far from the plan's own order as its prerequisites allow.
std::vector<std::size_t> latest_first(const plan::Plan& plan, std::int64_t batch) {
  const plan::Prerequisites& prerequisites = plan.prerequisites_at(batch);
  std::vector<std::size_t> order;
  const auto is_done = [&](std::size_t layer) { return std::ranges::count(order, layer) > 0; };
  while (order.size() < plan.layers.size()) {
    std::size_t next = order.size();
    for (std::size_t layer = 0; layer < prerequisites.size(); ++layer)
      if (!is_done(layer) && std::ranges::all_of(prerequisites[layer], is_done)) next = layer;
    order.push_back(next);
  }
  return order;
}

/// Each pace has its own poison, so an element that nothing writes differs between the two.
graph::Tensors run(const engine::Built& built, const graph::Tensors& inputs, Pace pace) {
  const plan::Plan& plan = built.plan();
  const plan::Backend& backend = *built.backend;
  plan::Bindings bindings{.batch = engine::batch_of(plan, inputs)};
  std::vector<plan::Memory> memory;
  const auto place = [&](const Tensor& tensor) {
    void* address = memory.emplace_back(backend.allocate(std::ssize(tensor.bytes()))).get();
    backend.upload(address, tensor.bytes());
    return address;
  };
  for (const plan::Port& port : plan.inputs) bindings.inputs.push_back(place(inputs.at(port.name)));
  graph::Tensors outputs;
  for (const plan::Port& port : plan.outputs) {
    Tensor& output = outputs[port.name] =
        Tensor(port.type, engine::shape_at(plan, port, bindings.batch));
    std::ranges::fill(output.bytes(), pace == Pace::at_once ? std::byte{0x7d} : std::byte{0xfe});
    bindings.outputs.push_back(place(output));
  }
  const auto wait_for_outputs = [&] {
    for (std::size_t i = 0; i < plan.outputs.size(); ++i)
      backend.download(outputs[plan.outputs[i].name].bytes(), bindings.outputs[i]);
  };

  const auto executor = built.program->make_executor(bindings.batch, nullptr);
  if (pace == Pace::at_once) {
    executor->enqueue(bindings, built.backend->stream());
    wait_for_outputs();
  } else {
    for (const std::size_t layer : latest_first(plan, bindings.batch)) {
      executor->enqueue_layer(layer, bindings, built.backend->stream());
      wait_for_outputs();
    }
  }
  return outputs;
}

/// Fills in `answer` as far as it gets, and throws at the first fault.
void try_model(const Json& request, Json& answer) {
  const std::filesystem::path folder = request.at("folder").get<std::string>();
  const engine::Source source = engine::read_source(folder / "model.onnx");
  const graph::Tensors inputs = read_inputs(source.graph, request.at("shapes"), folder);
  const std::shared_ptr<SeededBackend> backend = open_backend(request);
  const engine::Built built = build(source, request, inputs, backend);
  answer["layers"] = describe(*built.program);
  if (request.at("device") == "compile") built.program->archive();
  if (request.at("device") == "compile" || request.at("device") == "plan") return;

  const check::CheckReport report = check::compare(built.literal, *built.program, *backend, inputs);
  if (!report.passed()) fail("{}", report::check_verdict(report));
  const graph::Tensors outputs = run(built, inputs, Pace::at_once);
  if (outputs != run(built, inputs, Pace::layer_by_layer))
    fail("a whole run differs from one that waits after each layer");
  if (!backend->guards_are_intact()) fail("bytes next to an input or output were overwritten");

  for (const auto& [name, output] : outputs) {
    const std::span<const std::byte> bytes = output.bytes();
    answer["outputs"][name] = {{"type", to_string(output.type())}, {"shape", output.shape()}};
    std::ofstream(folder / name, std::ios::binary)
        .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  }
}

}  // namespace
}  // namespace qfuse::test

int main() try {
  for (std::string line; std::getline(std::cin, line);) {
    nlohmann::json answer = {{"layers", nlohmann::json::array()}};
    try {
      qfuse::test::try_model(nlohmann::json::parse(line), answer);
    } catch (const std::exception& error) {
      answer["fault"] = error.what();
    }
    std::cout << answer << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
