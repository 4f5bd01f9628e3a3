#include "runner.h"

#include <algorithm>
#include <utility>

namespace qfuse::python {
namespace {

// cudaStreamPerThread names another stream on each thread.
constexpr std::uintptr_t kPerThreadStream = 2;

[[noreturn]] void refuse(std::string_view role, const TensorInfo& port, const std::string& fault) {
  throw InputError(std::string(role) + " '" + port.name + "' " + fault);
}

void check_count(std::string_view role, std::size_t given, const std::vector<TensorInfo>& ports) {
  if (given == ports.size()) return;
  std::string names;
  for (const TensorInfo& port : ports) names += (names.empty() ? "'" : ", '") + port.name + "'";
  throw InputError("the number of " + std::string(role) + "s is " + std::to_string(given) +
                   "; expected " + std::to_string(ports.size()) + ": " + names);
}

void check_type(std::string_view role, const Array& array, const TensorInfo& port) {
  if (const DType expected = array.stand_in_for(port.type); array.type() != expected)
    refuse(role, port,
           "has type " + array.type_name() + "; expected " + std::string(to_string(expected)));
}

void check_device(std::string_view role, const Array& array, const TensorInfo& port,
                  const Array& first) {
  if (array.device() != first.device())
    refuse(role, port,
           "is on " + name_of(array.device()) + "; expected " + name_of(first.device()) +
               ", where the first input is");
}

bool overlap(const Array& one, const Array& other) {
  const auto address = [](const Array& array) {
    return reinterpret_cast<std::uintptr_t>(array.bytes().data());
  };
  return address(one) < address(other) + other.bytes().size() &&
         address(other) < address(one) + one.bytes().size();
}

std::vector<Array> new_outputs(const std::vector<TensorInfo>& ports, const Array& like) {
  std::vector<Array> outputs;
  for (const TensorInfo& port : ports) {
    outputs.push_back(like.empty(like.stand_in_for(port.type), port.shape));
    // The engine does not write the padding of a layout.
    if (element_count(port.shape) != element_count(port.model_shape))
      outputs.back().object()[nb::ellipsis()] = 0;
  }
  return outputs;
}

std::vector<Array> checked_outputs(const nb::tuple& arrays, const std::vector<TensorInfo>& ports,
                                   const std::vector<Array>& inputs, const Array& first) {
  check_count("output", arrays.size(), ports);
  std::vector<Array> outputs;
  for (const TensorInfo& port : ports) {
    Array array = Array::to_write(arrays[outputs.size()]);
    check_type("output", array, port);
    check_device("output", array, port, first);
    if (!std::ranges::equal(array.shape(), port.shape))
      refuse("output", port,
             "has shape " + to_string(array.shape_copy()) + "; expected " + to_string(port.shape));
    if (!array.is_dense()) refuse("output", port, "has strides; expected a contiguous array");
    if (array.device() != Device::cpu() && !array.is_aligned())
      refuse("output", port, "has an address that is no multiple of 16");
    const auto overlaps = [&](const Array& other) { return overlap(array, other); };
    if (std::ranges::any_of(inputs, overlaps) || std::ranges::any_of(outputs, overlaps))
      refuse("output", port, "overlaps another array of the call; expected memory of its own");
    outputs.push_back(std::move(array));
  }
  return outputs;
}

/// Takes the part of the first input in a model that has none.
Array host_array() { return Array::to_read(nb::module_::import_("numpy").attr("zeros")(1)); }

/// The current stream of the second library in a call that mixes PyTorch and CuPy.
std::optional<void*> other_stream(const Array& first, void* stream,
                                  const std::vector<Array>& inputs,
                                  const std::vector<Array>& outputs) {
  for (const std::vector<Array>* arrays : {&inputs, &outputs})
    for (const Array& array : *arrays)
      if (!array.has_library_of(first) && array.current_stream() != stream)
        return array.current_stream();
  return std::nullopt;
}

/// A view of its first elements. All the libraries spell it alike.
nb::object start_of(const Array& array, const Shape& shape) {
  const nb::object all = array.object().attr("reshape")(-1);
  return all[nb::slice(element_count(shape))].attr("reshape")(to_tuple(shape));
}

/// The library narrows float64 itself.
Tensor as_type(const Tensor& tensor, DType type) {
  return tensor.type() == type || tensor.type() == DType::f64 ? tensor : tensor.converted(type);
}

}  // namespace

Runner::Runner(Engine engine, bool per_stream)
    : engine_(std::move(engine)),
      per_stream_(per_stream),
      waits_for_runs_(engine_.checks_operands()),
      inputs_(engine_.inputs()) {}

nb::tuple Runner::call(const nb::tuple& arrays, nb::handle out) {
  const ActiveCall call;
  const std::vector<Array> inputs = checked_inputs(arrays);
  const Array first = inputs.empty() ? host_array() : inputs.front();
  void* stream = first.current_stream();

  Slot& slot = idle_slot(stream, first.device() == Device::cpu());
  const Lease lease(slot);

  set_shapes(slot, inputs);
  const std::vector<Array> outputs =
      out.is_none() ? new_outputs(slot.outputs, first)
                    : checked_outputs(nb::cast<nb::tuple>(out), slot.outputs, inputs, first);
  NamedShapes real_shapes;
  if (can_bind(inputs, inputs_) && can_bind(outputs, slot.outputs)) {
    const std::optional<void*> other = other_stream(first, stream, inputs, outputs);
    if (other) first.order_streams(*other, stream);
    real_shapes = run_in_place(slot, inputs, outputs, stream);
    if (other) first.order_streams(stream, *other);
  } else {
    real_shapes = run_on_copies(slot, inputs, outputs);
  }

  nb::list results;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const TensorInfo& port = slot.outputs[i];
    results.append(port.shape_depends_on_data ? start_of(outputs[i], real_shapes.at(port.name))
                                              : nb::borrow(outputs[i].object()));
  }
  return nb::tuple(results);
}

void Runner::synchronize() {
  for (Slot& slot : slots_) {
    if (slot.busy) continue;
    const Lease lease(slot);
    without_gil([&] { slot.context.synchronize(); });
  }
}

std::vector<Array> Runner::checked_inputs(const nb::tuple& arrays) const {
  check_count("input", arrays.size(), inputs_);
  std::vector<Array> inputs;
  for (const TensorInfo& port : inputs_) {
    inputs.push_back(Array::to_read(arrays[inputs.size()]));
    const Array& array = inputs.back();
    const bool is_float =
        port.type == DType::f32 || port.type == DType::f16 || needs_stand_in(port.type);
    if (!is_float || array.type() != DType::f64 || array.device() != Device::cpu())
      check_type("input", array, port);
    check_device("input", array, port, inputs.front());
    if (array.device() != Device::cpu() && array.device() != engine_.device())
      refuse("input", port,
             "is on " + name_of(array.device()) + ", but the engine is on " +
                 name_of(engine_.device()));
  }
  return inputs;
}

Runner::Slot& Runner::idle_slot(void* stream, bool is_on_host) {
  Lane lane;
  if (per_stream_) lane = {.stream = stream, .is_on_host = is_on_host};
  if (reinterpret_cast<std::uintptr_t>(lane.stream) == kPerThreadStream)
    lane.thread = std::this_thread::get_id();
  for (Slot& slot : slots_)
    if (!slot.busy && slot.lane == lane) return slot;
  ExecutionContext context = without_gil([&] { return engine_.create_context(); });
  return slots_.emplace_back(Slot{std::move(context), lane});
}

void Runner::set_shapes(Slot& slot, const std::vector<Array>& inputs) const {
  const auto same = [](const Array& array, const Shape& shape) {
    return std::ranges::equal(array.shape(), shape);
  };
  if (!slot.outputs.empty() && std::ranges::equal(inputs, slot.input_shapes, same)) return;
  slot.input_shapes.clear();
  NamedShapes shapes;
  for (std::size_t i = 0; i < inputs.size(); ++i) shapes[inputs_[i].name] = inputs[i].shape_copy();
  try {
    without_gil([&] { slot.context.set_shapes(shapes); });
  } catch (const Error& error) {
    throw InputError(error.what());
  }
  slot.outputs = slot.context.outputs();
  for (const Array& input : inputs) slot.input_shapes.push_back(input.shape_copy());
}

/// Only arrays on the host can fail this: those on a GPU have been made fit, or refused.
bool Runner::can_bind(const std::vector<Array>& arrays,
                      const std::vector<TensorInfo>& ports) const {
  return std::ranges::equal(arrays, ports, [&](const Array& array, const TensorInfo& port) {
    return array.device() == engine_.device() && array.is_aligned() && array.type() == port.type;
  });
}

NamedShapes Runner::run_in_place(Slot& slot, const std::vector<Array>& inputs,
                                 const std::vector<Array>& outputs, void* stream) const {
  for (std::size_t i = 0; i < inputs.size(); ++i)
    slot.context.bind_input(inputs_[i].name, inputs[i].bytes().data());
  for (std::size_t i = 0; i < outputs.size(); ++i)
    slot.context.bind_output(slot.outputs[i].name, outputs[i].bytes().data());
  return without_gil([&] {
    slot.context.enqueue(stream);
    if (waits_for_runs_) slot.context.synchronize();
    NamedShapes shapes;
    for (const TensorInfo& port : slot.outputs)
      if (port.shape_depends_on_data) shapes[port.name] = slot.context.output_shape(port.name);
    return shapes;
  });
}

NamedShapes Runner::run_on_copies(Slot& slot, const std::vector<Array>& inputs,
                                  const std::vector<Array>& outputs) const {
  const WithoutGil released;
  NamedTensors tensors;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    tensors[inputs_[i].name] = as_type(inputs[i].borrowed(), inputs_[i].type);
  const NamedTensors results = slot.context.run(tensors);
  NamedShapes shapes;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor result = as_type(results.at(slot.outputs[i].name), outputs[i].type().value());
    std::ranges::copy(result.bytes(), outputs[i].bytes().begin());
    shapes[slot.outputs[i].name] = result.shape();
  }
  return shapes;
}

}  // namespace qfuse::python
