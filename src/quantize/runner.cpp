#include "quantize/runner.h"

#include <algorithm>
#include <utility>

#include "core/elements.h"
#include "engine/builder.h"
#include "engine/workspace.h"
#include "quantize/progress.h"

namespace qfuse::quantizer {

/// The graph, built for one set of shapes.
class Runner::Instance {
 public:
  Instance(const engine::Source& source, const engine::OpenDevice& device,
           const NamedTensors& inputs)
      // TF32's own error would count as that of the codes.
      : built_(std::make_shared<engine::Built>(
            engine::build_on(device, source, {.tf32 = false}, inputs))) {}

  bool takes(const NamedTensors& inputs) const {
    return std::ranges::all_of(inputs, [&](const auto& input) {
      return built_->settings.shapes.at(input.first) == input.second.shape();
    });
  }

  NamedTensors run(const NamedTensors& inputs) { return workspace_.run(built_, built_, inputs); }

 private:
  std::shared_ptr<const engine::Built> built_;
  engine::Workspace workspace_;
};

Machine::Machine(const Options& given)
    : options(given),
      // Tuning would take longer than all the runs.
      device(engine::open_device({.device = given.device,
                                  .cache_folder = given.cache_folder,
                                  .on_message = given.on_message,
                                  .tune = false})) {}

engine::OpenDevice open_cpu() { return engine::open_device({.device = Device::cpu()}); }

Runner::Runner(graph::Graph graph, engine::OpenDevice device)
    : source_{std::move(graph)}, device_(std::move(device)) {}

Runner::~Runner() = default;

NamedTensors Runner::run(const NamedTensors& inputs) {
  if (!first_) first_ = std::make_unique<Instance>(source_, device_, inputs);
  if (first_->takes(inputs)) return first_->run(inputs);
  if (!latest_ || !latest_->takes(inputs)) {
    latest_.reset();
    latest_ = std::make_unique<Instance>(source_, open_cpu(), inputs);
  }
  return latest_->run(inputs);
}

void observe(const graph::Graph& graph, const std::set<graph::ValueId>& values, const Dataset& data,
             const Machine& machine, std::string_view stage,
             const std::function<void(std::size_t, const NamedTensors&)>& use) {
  graph::Graph observed = graph;
  for (const graph::ValueId value : values)
    if (graph.producer(value)) observed.add_output(value);
  Runner runner(std::move(observed), machine.device);
  Progress progress(machine.options, stage, static_cast<std::int64_t>(data.batches()));
  for (std::size_t number = 0; number < data.batches(); ++number, progress.step()) {
    NamedTensors tensors = data.batch(number).inputs;
    tensors.merge(runner.run(tensors));
    for (auto& [name, tensor] : tensors)
      if (is_half(tensor.type())) tensor = tensor.converted(DType::f32);
    use(number, tensors);
  }
}

}  // namespace qfuse::quantizer
