#include "qfuse/options.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python.h"

namespace qfuse::python {
namespace {

void set_callbacks(Options& options, std::function<void(bool, nb::str)> on_message,
                   std::function<void(nb::str, int, int)> on_progress) {
  options.on_message = [say = std::move(on_message)](Severity severity, std::string_view message) {
    const nb::gil_scoped_acquire gil;
    say(severity == Severity::warning, to_python(message));
  };
  // Running Python code is also what lets Ctrl-C end a long build.
  options.on_progress = [tell = std::move(on_progress)](std::string_view stage, int done,
                                                        int total) {
    const nb::gil_scoped_acquire gil;
    tell(to_python(stage), done, total);
  };
}

void add_layer_precision(Options& options, const std::string& nodes, const std::string& name) {
  static const std::map<std::string, DType> kTypes{
      {"fp32", DType::f32}, {"fp16", DType::f16}, {"bf16", DType::bf16}};
  if (!kTypes.contains(name))
    throw Error("the precision of '" + nodes + "' is '" + name + "'; expected fp32, fp16 or bf16");
  options.layer_precisions.push_back({nodes, kTypes.at(name)});
}

}  // namespace

void bind_options(nb::module_& module) {
  module.def("pass_names", &pass_names);
  module.def("current_gpu", [] { return current_cuda_device().index; });

  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("target_sm", &Options::target_sm)
      .def_rw("restrict_to_sm", &Options::restrict_to_sm)
      .def_rw("shapes", &Options::shapes)
      .def_rw("fp16", &Options::fp16)
      .def_rw("bf16", &Options::bf16)
      .def_rw("tf32", &Options::tf32)
      .def_rw("tensor_cores", &Options::tensor_cores)
      .def_rw("tune", &Options::tune)
      .def_rw("disabled_passes", &Options::disabled_passes)
      .def_rw("cached_sizes", &Options::cached_sizes)
      .def_rw("flexible", &Options::flexible)
      .def_rw("specialize_after", &Options::specialize_after)
      .def_rw("min_shapes", &Options::min_shapes)
      .def_rw("max_shapes", &Options::max_shapes)
      .def_rw("max_dynamic_size", &Options::max_dynamic_size)
      .def_rw("max_iterations", &Options::max_iterations)
      .def_rw("cache_folder", &Options::cache_folder)
      .def_rw("timing_cache", &Options::timing_cache)
      .def_rw("images", &Options::images)
      .def("use_cpu", [](Options& options) { options.device = Device::cpu(); })
      .def(
          "use_cuda",
          [](Options& options, std::optional<int> index) {
            options.device = index ? Device::cuda(*index) : current_cuda_device();
          },
          nb::arg().none())
      .def("set_effort",
           [](Options& options, const std::string& name) { options.effort = parse_effort(name); })
      .def("set_format",
           [](Options& options, const std::string& port, const std::string& format) {
             options.formats[port] = parse_port_format(format);
           })
      .def("add_layer_precision", &add_layer_precision)
      .def("set_callbacks", &set_callbacks);
}

}  // namespace qfuse::python
