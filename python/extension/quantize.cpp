#include "qfuse/quantize.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "array.h"
#include "python.h"

namespace qfuse::python {
namespace {

/// `next` gives a dictionary of NumPy arrays and a list of labels, or None after the last.
CalibrationData data_from_arrays(nb::object next, std::int64_t count) {
  const auto labels = std::make_shared<std::vector<std::int64_t>>();
  const auto next_tensors = [next = std::move(next), labels]() -> std::optional<NamedTensors> {
    const nb::gil_scoped_acquire gil;
    const nb::object item = next();
    if (item.is_none()) return std::nullopt;
    *labels = nb::cast<std::vector<std::int64_t>>(item[1]);
    return to_tensors(nb::cast<nb::dict>(item[0]));
  };
  return {next_tensors, count, [labels] { return *labels; }};
}

CalibrationData data_from_files(const std::filesystem::path& path, const Model& model,
                                const ImageOptions& images, const Options& options,
                                std::int64_t limit, const std::filesystem::path& labels) {
  return without_gil([&] {
    return read_calibration_data(path, model, images, options.on_message, limit, labels);
  });
}

nb::object figures_of(const std::optional<Accuracy>& accuracy) {
  return accuracy ? nb::make_tuple(accuracy->top1, accuracy->top5)
                  : nb::make_tuple(nb::none(), nb::none());
}

/// Each as the arguments of qfuse.OutputError.
nb::list describe(const std::vector<OutputError>& outputs, bool has_reference) {
  const auto known = [&](auto figure) {
    return has_reference ? std::optional(figure) : std::nullopt;
  };
  nb::list figures;
  for (const OutputError& output : outputs)
    figures.append(nb::make_tuple(to_python(output.name), known(output.error),
                                  known(output.typical_error), known(output.worst_error),
                                  known(output.worst_sample), output.agreement, output.cosine,
                                  output.worst_cosine) +
                   figures_of(output.accuracy) + figures_of(output.reference_accuracy));
  return figures;
}

ModelOrEngine subject_of(nb::handle given) {
  if (nb::isinstance<Engine>(given)) return nb::cast<Engine>(given);
  return nb::cast<Model>(given);
}

nb::tuple evaluate_on(nb::handle model, nb::handle reference, const CalibrationData& data,
                      const Options& options) {
  const ModelOrEngine subject = subject_of(model);
  const auto other = reference.is_none() ? std::nullopt : std::optional(subject_of(reference));
  const Evaluation result = without_gil([&] { return evaluate(subject, other, data, options); });
  return nb::make_tuple(result.samples, describe(result.outputs, result.has_reference),
                        to_python(to_string(result)));
}

void bind_quantize_options(nb::module_& module) {
  nb::enum_<ImageOptions::Fit>(module, "Fit")
      .value("crop", ImageOptions::Fit::crop)
      .value("stretch", ImageOptions::Fit::stretch)
      .value("letterbox", ImageOptions::Fit::letterbox);
  nb::enum_<QuantizeOptions::Format>(module, "Format")
      .value("int8", QuantizeOptions::Format::int8)
      .value("fp8", QuantizeOptions::Format::fp8);
  nb::enum_<QuantizeOptions::Method>(module, "Method")
      .value("minmax", QuantizeOptions::Method::minmax)
      .value("percentile", QuantizeOptions::Method::percentile)
      .value("entropy", QuantizeOptions::Method::entropy)
      .value("mse", QuantizeOptions::Method::mse);
  nb::enum_<QuantizeOptions::Codes>(module, "Codes")
      .value("mixed", QuantizeOptions::Codes::mixed)
      .value("symmetric", QuantizeOptions::Codes::symmetric)
      .value("asymmetric", QuantizeOptions::Codes::asymmetric);

  nb::class_<ImageOptions>(module, "ImageOptions")
      .def(nb::init<>())
      .def_rw("height", &ImageOptions::height)
      .def_rw("width", &ImageOptions::width)
      .def_rw("fit", &ImageOptions::fit)
      .def_rw("white", &ImageOptions::white)
      .def_rw("mean", &ImageOptions::mean)
      .def_rw("deviation", &ImageOptions::deviation)
      .def_rw("bgr", &ImageOptions::bgr);

  nb::class_<QuantizeOptions>(module, "QuantizeOptions")
      .def(nb::init<>())
      .def_rw("format", &QuantizeOptions::format)
      .def_rw("method", &QuantizeOptions::method)
      .def_rw("percentile", &QuantizeOptions::percentile)
      .def_rw("codes", &QuantizeOptions::codes)
      .def_rw("keep_float", &QuantizeOptions::keep_float)
      .def_rw("keep_worst", &QuantizeOptions::keep_worst)
      .def_rw("read_cache", &QuantizeOptions::read_cache)
      .def_rw("write_cache", &QuantizeOptions::write_cache)
      .def_rw("run", &QuantizeOptions::run)
      .def_rw("max_error", &QuantizeOptions::max_error, nb::for_setter(nb::arg().none()))
      .def_rw("max_loss", &QuantizeOptions::max_loss, nb::for_setter(nb::arg().none()))
      .def_rw("force", &QuantizeOptions::force)
      .def("set_metric", [](QuantizeOptions& options, std::function<double(Engine)> metric) {
        options.metric = std::move(metric);
      });
}

}  // namespace

void bind_quantize(nb::module_& module) {
  bind_quantize_options(module);

  nb::class_<QuantizeResult>(module, "QuantizeResult")
      .def_ro("model", &QuantizeResult::model)
      .def_ro("samples", &QuantizeResult::samples)
      .def("layers",
           [](const QuantizeResult& result) {
             nb::list layers;
             for (const LayerError& layer : result.layers)
               layers.append(nb::make_tuple(to_python(layer.name), layer.quantized, layer.error,
                                            layer.accumulated_error));
             return layers;
           })
      .def_ro("calibration_samples", &QuantizeResult::calibration_samples)
      .def_ro("held_out_samples", &QuantizeResult::held_out_samples)
      .def_ro("error", &QuantizeResult::error)
      .def_ro("loss", &QuantizeResult::loss)
      .def_ro("meets_budget", &QuantizeResult::meets_budget)
      .def("kept",
           [](const QuantizeResult& result) {
             nb::list layers;
             for (const auto& [name, before, after, added_time] : result.kept)
               layers.append(nb::make_tuple(to_python(name), before, after, added_time));
             return layers;
           })
      .def("outputs", [](const QuantizeResult& result) { return describe(result.outputs, true); })
      .def("table", [](const QuantizeResult& result) { return to_python(to_string(result)); })
      .def("save", &QuantizeResult::save, nb::call_guard<WithoutGil>())
      .def("onnx", [](const QuantizeResult& result) {
        const std::string bytes = without_gil([&] { return result.onnx(); });
        return nb::bytes(bytes.data(), bytes.size());
      });

  nb::class_<CalibrationData>(module, "Data")
      .def(nb::init<>())
      .def_static("from_arrays", &data_from_arrays)
      .def_static("from_files", &data_from_files);

  module.def("quantize", &quantize, nb::call_guard<WithoutGil>());
  module.def("evaluate", &evaluate_on, nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
}

}  // namespace qfuse::python
