#include "plan/harness.h"

#include <array>

#include "cpu/backend.h"
#include "engine/check_input.h"
#include "passes/pipeline.h"
#include "report/check.h"
#include "report/summary.h"
#include "report/text.h"

namespace qfuse::test {
namespace {

/// Empty if there is none.
std::string broken_promise(const plan::Plan& plan) {
  std::vector<bool> written(plan.buffers.size());
  for (const plan::Layer& layer : plan.layers) {
    for (const plan::View& output : layer.outputs()) {
      if (written[output.buffer]) return layer.name + " writes a buffer for the second time";
      if (output.extent != layer.first_output().extent) return layer.name + " has uneven outputs";
    }
    std::vector<plan::View> reads = layer.operands();
    reads.push_back(layer.input());
    for (const plan::View& view : reads) {
      if (plan.buffers[view.buffer].role == plan::Buffer::Role::arena && !written[view.buffer])
        return layer.name + " reads a buffer before it is written";
      if (view.extent.batch != layer.input().extent.batch)
        return layer.name + " has uneven batches";
    }
    for (const plan::View& output : layer.outputs()) written[output.buffer] = true;

    const auto* conv = std::get_if<plan::Convolution>(&layer.stages.front().operation);
    if (conv && (layer.input().type != conv->operand_type || !layer.input().has_pixel_pitch() ||
                 layer.input().pixel_pitch() * size_of(layer.input().type) % 16 != 0))
      return layer.name + " has an input that fast kernels cannot read";
  }
  for (const plan::Port& port : plan.outputs)
    if (!written[port.buffer]) return "nothing writes " + port.name;
  return "";
}

}  // namespace

Lowered lower(const GraphBuilder& builder, const std::vector<ValueId>& outputs,
              plan::Options options) {
  Lowered lowered{builder.finish_unbound(outputs), builder.finish(outputs)};
  std::vector<std::string> passes = options.disabled;
  std::erase_if(
      passes, [](const std::string& name) { return std::ranges::count(plan::fusion::kAll, name); });
  passes::optimize(lowered.optimized, passes, lowered.remarks);
  options.tf32 = false;
  lowered.plan = plan::lower(lowered.optimized, lowered.imported, options, lowered.remarks);
  return lowered;
}

graph::Tensors inputs_for(const plan::Plan& plan, std::int64_t batch) {
  graph::Tensors inputs;
  for (plan::Port port : plan.inputs) {
    if (batch != 0) port.shape.front() = batch;
    inputs[port.name] = engine::sample_input(port.type, port.shape, inputs.size());
  }
  return inputs;
}

check::CheckReport check_on_cpu(const Lowered& lowered, std::int64_t batch) {
  const auto backend = cpu::make_backend();
  return check::compare(lowered.imported, *backend->compile(lowered.plan), *backend,
                        inputs_for(lowered.plan, batch));
}

graph::Tensors run_on_cpu(const plan::Plan& plan, const graph::Tensors& inputs) {
  plan::Bindings bindings{.batch = plan.batch};
  for (const plan::Port& port : plan.inputs)
    bindings.inputs.push_back(inputs.at(port.name).bytes().data());
  std::vector<Tensor> results;
  graph::Tensors outputs;
  for (const plan::Port& port : plan.outputs) {
    outputs[port.name] = results.emplace_back(port.type, port.shape);
    bindings.outputs.push_back(results.back().bytes().data());
  }
  cpu::make_backend()
      ->compile(plan)
      ->make_executor(plan.batch, nullptr)
      ->enqueue(bindings, nullptr);
  return outputs;
}

testing::AssertionResult is_right(const Lowered& lowered, std::int64_t batch) {
  if (const std::string fault = broken_promise(lowered.plan); !fault.empty())
    return testing::AssertionFailure() << fault;

  const check::CheckReport report = check_on_cpu(lowered, batch);
  if (!report.passed())
    return testing::AssertionFailure() << report::check_verdict(report) << '\n'
                                       << report::check_table(report);
  for (const plan::Port& port : lowered.plan.outputs) {
    const auto judges_it = [&](const check::LayerCheck& layer) {
      return std::ranges::count(layer.outputs, port.name, &check::OutputCheck::value) > 0;
    };
    if (std::ranges::none_of(report.layers, judges_it))
      return testing::AssertionFailure() << port.name << " was not judged";
  }
  return testing::AssertionSuccess();
}

std::string steps_of(const plan::Layer& layer) {
  constexpr std::array kNames{"Source", "Load",     "Affine",   "ScaledSum", "Divide", "Activate",
                              "Round",  "Multiply", "Quotient", "Clamp",     "Leak",   "Curve",
                              "Power",  "Constant", "Unary",    "Binary",    "Select"};
  static_assert(kNames.size() == std::variant_size_v<plan::Step>);
  std::vector<std::string> names;
  for (const plan::Step& step : layer.stages.front().epilogue.steps)
    names.emplace_back(kNames[step.index()]);
  return report::join(names, " ");
}

std::string kinds_of(const plan::Plan& plan) {
  std::vector<std::string> kinds;
  for (const plan::Layer& layer : plan.layers) kinds.emplace_back(report::kind_of(layer));
  return report::join(kinds, " ");
}

const plan::Convolution& convolution_of(const plan::Layer& layer) {
  return std::get<plan::Convolution>(layer.stages.front().operation);
}

ConvOptions int8_3x3(std::int64_t filters) {
  return {.filters = filters, .kernel = {3, 3}, .pads = {1, 1, 1, 1}, .quantize_weights = true};
}

}  // namespace qfuse::test
