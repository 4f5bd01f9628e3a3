#include "qfuse/engine.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "array.h"
#include "python.h"
#include "runner.h"

namespace qfuse::python {
namespace {

using namespace nb::literals;

nb::list names_of(const std::vector<PortInfo>& ports) {
  nb::list names;
  for (const PortInfo& port : ports) names.append(to_python(port.name));
  return names;
}

/// Each in the order of the fields of qfuse.TensorInfo.
nb::list describe(const std::vector<TensorInfo>& ports) {
  nb::list infos;
  for (const TensorInfo& port : ports)
    infos.append(nb::make_tuple(to_python(port.name), to_python(to_string(port.type)),
                                to_tuple(port.shape), to_python(to_string(port.layout)),
                                to_tuple(port.model_shape), port.scale, port.zero_point,
                                port.shape_depends_on_data));
  return infos;
}

NamedTensors inputs_for(const Engine& engine, const nb::dict& arrays) {
  NamedTensors tensors = to_tensors(arrays);
  for (const TensorInfo& port : engine.inputs())
    if (const auto found = tensors.find(port.name);
        found != tensors.end() && needs_stand_in(port.type) && found->second.type() == DType::f32)
      found->second = found->second.converted(port.type);
  return tensors;
}

nb::tuple check(const Engine& engine, const nb::dict& arrays) {
  const ActiveCall call;
  const NamedTensors inputs = inputs_for(engine, arrays);
  const CheckResult result = without_gil([&] { return engine.check(inputs); });
  return nb::make_tuple(result.passed, to_python(result.verdict), to_python(result.table));
}

nb::tuple benchmark(const Engine& engine, const nb::dict& arrays, double warm_up_seconds,
                    double seconds, bool profile) {
  const ActiveCall call;
  const BenchmarkOptions options{inputs_for(engine, arrays), warm_up_seconds, seconds, profile};
  const BenchmarkResult result = without_gil([&] { return engine.benchmark(options); });
  return nb::make_tuple(to_python(to_json(result)), to_python(to_string(result)));
}

template <std::string (Engine::*kReport)() const>
nb::str report(const Engine& engine) {
  return to_python(without_gil([&] { return (engine.*kReport)(); }));
}

}  // namespace

void bind_engine(nb::module_& module) {
  const nb::call_guard<WithoutGil> releasing_gil;

  nb::class_<Model>(module, "Model")
      .def_static("load", &Model::load, releasing_gil)
      .def_static("from_bytes",
                  [](const nb::bytes& bytes) {
                    const std::string_view content(bytes.c_str(), bytes.size());
                    return without_gil([&] { return Model::from_bytes(std::string(content)); });
                  })
      .def("input_names", [](const Model& model) { return names_of(model.inputs()); })
      .def("input_extents", [](const Model& model) {
        std::vector<Shape> extents;
        for (const PortInfo& port : model.inputs()) extents.push_back(port.extents);
        return extents;
      });

  nb::class_<Engine>(module, "Engine")
      .def_static(
          "build",
          [](const Model& model, const Options& options) { return Engine::build(model, options); },
          releasing_gil)
      .def("model", &Engine::model)
      .def("refitted", &Engine::refitted, releasing_gil)
      .def("specialized", &Engine::specialized, releasing_gil)
      .def("resized", &Engine::resized, releasing_gil)
      .def("is_flexible", &Engine::is_flexible)
      .def("wait_for_specializations", &Engine::wait_for_specializations, releasing_gil)
      .def("save", &Engine::save, releasing_gil)
      .def("to_bytes",
           [](const Engine& engine) {
             const std::string bytes = without_gil([&] { return engine.to_bytes(); });
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("inputs", [](const Engine& engine) { return describe(engine.inputs()); })
      .def("outputs", [](const Engine& engine) { return describe(engine.outputs()); })
      .def("batch", &Engine::batch)
      .def("batch_is_dynamic", &Engine::batch_is_dynamic)
      .def("device", [](const Engine& engine) { return name_of(engine.device()); })
      .def("device_name", &Engine::device_name)
      .def("explain", &report<&Engine::explain>)
      .def("explain_json", &report<&Engine::explain_json>)
      .def("explain_svg", &report<&Engine::explain_svg>)
      .def("check", &check)
      .def("benchmark", &benchmark);

  nb::class_<Runner>(module, "Runner")
      .def(nb::init<Engine, bool>(), "engine"_a, "per_stream"_a)
      .def("call", &Runner::call, "arrays"_a, "out"_a.none())
      .def("synchronize", &Runner::synchronize);
}

}  // namespace qfuse::python
