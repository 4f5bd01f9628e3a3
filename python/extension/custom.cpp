// Custom operators. qfuse/_custom.py turns the plain values here into what users see.

#include "qfuse/custom.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "array.h"
#include "python.h"

namespace qfuse::python {
namespace {

/// ONNX's strings are bytes.
nb::object value_of(const std::string& text) { return nb::bytes(text.data(), text.size()); }
nb::object value_of(std::int64_t number) { return nb::int_(number); }
nb::object value_of(float number) { return nb::float_(number); }
nb::object value_of(const void* address) {
  return nb::int_(reinterpret_cast<std::uintptr_t>(address));
}
nb::object value_of(const CustomNode::Port& port) {
  return nb::make_tuple(to_python(to_string(port.type)), to_tuple(port.shape));
}

nb::object value_of(const std::ranges::range auto& values) {
  nb::list list;
  for (const auto& value : values) list.append(value_of(value));
  return list;
}

nb::object value_of(const CustomNode& node) {
  nb::dict attributes;
  for (const auto& [name, value] : node.attributes)
    attributes[to_python(name)] =
        std::visit([](const auto& held) { return value_of(held); }, value);
  return nb::make_tuple(to_python(node.name), attributes, value_of(node.inputs),
                        value_of(node.outputs));
}

DType type_named(const std::string& name) {
  for (int code = 0; code <= static_cast<int>(DType::boolean); ++code)
    if (const auto type = static_cast<DType>(code); to_string(type) == name) return type;
  throw Error("an output type is '" + name + "'; expected a name such as float32 or int64");
}

/// The library keeps its operators for good, so it takes references that it never gives back.
void register_functions(std::string domain, std::string name,
                        const std::vector<std::optional<std::string>>& types, nb::handle shapes,
                        nb::handle cpu, nb::handle kernel, nb::handle launch) {
  CustomOperator op{std::move(domain), std::move(name), {}};
  for (const std::optional<std::string>& type : types)
    op.output_types.push_back(type ? std::optional(type_named(*type)) : std::nullopt);
  for (const nb::handle function : {shapes, cpu, kernel, launch}) function.inc_ref();

  op.output_shapes = [shapes](const CustomNode& node) {
    const nb::gil_scoped_acquire gil;
    return nb::cast<std::vector<Shape>>(shapes(value_of(node)));
  };
  if (!cpu.is_none())
    op.run_on_cpu = [cpu](const CustomNode& node, CustomBuffers buffers) {
      const nb::gil_scoped_acquire gil;
      cpu(value_of(node), value_of(buffers.inputs), value_of(buffers.outputs));
    };
  if (!kernel.is_none())
    op.kernel = [kernel](const CustomNode& node) {
      const nb::gil_scoped_acquire gil;
      using Fields = std::tuple<std::string, std::int64_t, std::int64_t, std::int64_t>;
      auto [source, blocks, threads, shared_bytes] = nb::cast<Fields>(kernel(value_of(node)));
      return CustomKernel{std::move(source), blocks, threads, shared_bytes};
    };
  if (!launch.is_none())
    op.launch = [launch](const CustomNode& node, CustomBuffers buffers, void* stream) {
      const nb::gil_scoped_acquire gil;
      launch(value_of(node), value_of(buffers.inputs), value_of(buffers.outputs), value_of(stream));
    };
  register_operator(std::move(op));
}

}  // namespace

void bind_custom(nb::module_& module) {
  module.def("register_operator", &register_functions, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg().none(), nb::arg().none());
  module.def("load_operators", &load_operators);
}

}  // namespace qfuse::python
