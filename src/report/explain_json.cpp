#include <nlohmann/json.hpp>

#include "plan/memory/arena.h"
#include "report/explain.h"
#include "report/summary.h"

namespace qfuse::report {
namespace {

using Json = nlohmann::ordered_json;

Json tensor_json(const std::string& name, DType type, const Shape& shape) {
  return {{"name", name}, {"type", to_string(type)}, {"shape", shape}};
}

Json ports_json(const std::vector<plan::Port>& ports) {
  Json list = Json::array();
  for (const plan::Port& port : ports)
    list.push_back(tensor_json(port.name, port.type, port.shape));
  return list;
}

Json views_json(const plan::Plan& plan, const std::vector<plan::View>& views) {
  Json list = Json::array();
  for (const plan::View& view : views) {
    list.push_back(tensor_json(view.value, view.type, shape_of(view)));
    list.back()["channels_last"] = view.has_pixel_pitch();
    for (const auto* ports : {&plan.inputs, &plan.outputs})
      for (const plan::Port& port : *ports)
        if (port.buffer == view.buffer) list.back()["port"] = port.name;
  }
  return list;
}

Json convolution_json(const plan::Convolution& conv, const plan::Epilogue& epilogue,
                      const std::vector<std::string>& nodes) {
  const plan::Window& window = conv.window;
  return {{"nodes", nodes},
          {"kernel", window.kernel},
          {"stride", window.stride},
          {"dilation", window.dilation},
          {"pad_before", window.pad_before},
          {"pad_after", window.pad_after},
          {"groups", conv.groups},
          {"filters", conv.filters()},
          {"weight_type", to_string(conv.weights.type())},
          {"weights", conv.weights.size()},
          {"has_bias", adds_bias(epilogue)},
          {"activation", activation_of(epilogue)}};
}

Json convolutions_json(const plan::Layer& layer) {
  Json list = Json::array();
  for (const plan::Stage& part : layer.stages)
    if (const auto* conv = std::get_if<plan::Convolution>(&part.operation))
      list.push_back(convolution_json(*conv, part.epilogue, part.nodes));
  return list;
}

Json layer_json(const plan::Plan& plan, const plan::Layer& layer, const plan::KernelInfo& kernel) {
  std::vector<plan::View> inputs = layer.operands();
  inputs.insert(inputs.begin(), layer.input());
  return {{"name", layer.name},
          {"kind", kind_of(layer)},
          {"precision", precision_of(layer)},
          {"window", describe_window(layer)},
          {"kernel", kernel.name},
          {"note", kernel.note},
          {"remedy", kernel.remedy},
          {kernel.timed ? "timed_us" : "estimated_us",
           kernel.microseconds > 0 ? Json(kernel.microseconds) : Json()},
          {"nodes", layer.nodes()},
          {"convolutions", convolutions_json(layer)},
          {"inputs", views_json(plan, inputs)},
          {"outputs", views_json(plan, layer.outputs())}};
}

}  // namespace

std::string explain_json(const plan::Program& program, const graph::Remarks& remarks,
                         std::string_view device) {
  const plan::Plan& plan = program.plan();
  Json layers = Json::array();
  for (std::size_t i = 0; i < plan.layers.size(); ++i)
    layers.push_back(layer_json(plan, plan.layers[i], program.kernel(i)));

  Json chosen = Json::array();
  for (const graph::Decision& decision : remarks.decisions())
    chosen.push_back({{"nodes", decision.nodes}, {"reason", decision.reason}});

  Json missed = Json::array();
  for (const graph::Remark& remark : remarks.all())
    missed.push_back(
        {{"nodes", remark.nodes}, {"reason", remark.reason}, {"remedy", remark.remedy}});

  const plan::MemoryPlan memory = plan::plan_memory(plan, plan.batch);
  const Json explanation{{"device", device},
                         {"inputs", ports_json(plan.inputs)},
                         {"outputs", ports_json(plan.outputs)},
                         {"batch", plan.batch},
                         {"batch_is_dynamic", plan.batch_is_dynamic},
                         {"arena_bytes", memory.arena_bytes},
                         {"peak_live_bytes", memory.peak_live_bytes},
                         {"overlaps_branches", !plan.prerequisites.empty()},
                         {"layers", layers},
                         {"chosen", chosen},
                         {"missed", missed}};
  return explanation.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace qfuse::report
