#include "fused_node.h"

#include <algorithm>

#include "gpu_memory.h"
#include "part.h"
#include "qfuse/error.h"
#include "status.h"
#include "types.h"

namespace qfuse::ort {
namespace {

bool is_aligned(const void* data) {
  return data != nullptr && reinterpret_cast<std::uintptr_t>(data) % kBindingAlignment == 0;
}

/// What a node on the CPU has made may arrive in host memory, even at a provider of a GPU.
bool can_bind(const auto& value, int gpu) {
  const auto memory = value.GetTensorMemoryInfo();
  return memory.GetDeviceType() == OrtMemoryInfoDeviceType_GPU && memory.GetDeviceId() == gpu &&
         is_aligned(value.GetTensorRawData());
}

std::int64_t bytes_of(DType type, const Shape& shape) {
  return element_count(shape) * size_of(type);
}

Ort::UnownedValue make_output(const Ort::KernelContext& call, std::size_t index,
                              const std::string& name, DType type, const Shape& shape) {
  Ort::UnownedValue target = call.GetOutput(index, shape);
  if (type_of(target.GetTensorTypeAndShapeInfo().GetElementType()) != type)
    throw Error("qfuse and ONNX Runtime differ in the type of '" + name + "'");
  return target;
}

Tensor tensor_of(const Ort::ConstValue& value) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  const DType type = type_of(info.GetElementType()).value();
  auto* data = static_cast<std::byte*>(const_cast<void*>(value.GetTensorRawData()));
  if (is_aligned(data))
    return {type, info.GetShape(), std::shared_ptr<std::byte>(data, [](std::byte*) {})};
  Tensor aligned(type, info.GetShape());
  std::copy_n(data, aligned.bytes().size(), aligned.bytes().data());
  return aligned;
}

}  // namespace

FusedNode::FusedNode(Model model, const Ort::ConstNode& node, Settings settings)
    : OrtNodeComputeInfo{.ort_version_supported = kApiVersion},
      model_(std::move(model)),
      settings_(std::move(settings)) {
  CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = self;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* call) {
    return status_of([&] { static_cast<FusedNode*>(self)->compute(Ort::KernelContext(call)); });
  };

  const std::vector<PortInfo> ports = model_.inputs();
  const auto operands = node.GetInputs();
  for (std::size_t place = 0; place < operands.size(); ++place)
    if (std::ranges::count(ports, operands[place].GetName(), &PortInfo::name) > 0)
      inputs_.push_back({operands[place].GetName(), place});
  for (const auto& value : node.GetOutputs()) output_names_.push_back(value.GetName());
  if (has_fixed_shapes(model_)) engine_ = Engine::build(model_, settings_.options);
}

void* FusedNode::StandIn::with_room_for(std::int64_t wanted, int gpu) {
  if (!memory || bytes < wanted) *this = {gpu_at(gpu).allocate(wanted), wanted};
  return memory.get();
}

NamedShapes FusedNode::by_name(const std::vector<Shape>& shapes) const {
  NamedShapes named;
  for (std::size_t i = 0; i < inputs_.size(); ++i) named[inputs_[i].name] = shapes[i];
  return named;
}

FusedNode::Slot FusedNode::take_slot(const std::vector<Shape>& shapes) {
  const std::lock_guard lock(mutex_);
  if (!engine_) {
    Options options = settings_.options;
    options.shapes = by_name(shapes);
    engine_ = Engine::build(model_, options);
  }
  if (idle_slots_.empty())
    return {.context = engine_->create_context(),
            .input_stand_ins = std::vector<StandIn>(inputs_.size()),
            .output_stand_ins = std::vector<StandIn>(output_names_.size())};
  Slot slot = std::move(idle_slots_.back());
  idle_slots_.pop_back();
  return slot;
}

void FusedNode::set_shapes(Slot& slot, const std::vector<Shape>& shapes) const {
  if (!slot.outputs.empty() && shapes == slot.input_shapes) return;
  slot.context.set_shapes(by_name(shapes));
  slot.input_shapes = shapes;
  slot.outputs.clear();
  const std::vector<TensorInfo> outputs = slot.context.outputs();
  for (const std::string& name : output_names_) {
    const auto output = std::ranges::find(outputs, name, &TensorInfo::name);
    if (output == outputs.end()) throw Error("qfuse's engine has no output '" + name + "'");
    slot.outputs.push_back(*output);
  }
}

void FusedNode::compute(const Ort::KernelContext& call) {
  std::vector<Shape> shapes;
  shapes.reserve(inputs_.size());
  for (const Input& input : inputs_)
    shapes.push_back(call.GetInput(input.place).GetTensorTypeAndShapeInfo().GetShape());

  Slot slot = take_slot(shapes);
  if (settings_.gpu) {
    set_shapes(slot, shapes);
    run_on_gpu_tensors(slot, *settings_.gpu, call);
  } else {
    run_on_host_tensors(slot.context, call);
  }
  const std::lock_guard lock(mutex_);
  idle_slots_.push_back(std::move(slot));
}

void FusedNode::run_on_host_tensors(ExecutionContext& context,
                                    const Ort::KernelContext& call) const {
  NamedTensors tensors;
  for (const auto& [name, place] : inputs_) tensors.emplace(name, tensor_of(call.GetInput(place)));
  const NamedTensors outputs = context.run(tensors);
  for (std::size_t i = 0; i < output_names_.size(); ++i) {
    const Tensor& result = outputs.at(output_names_[i]);
    Ort::UnownedValue target =
        make_output(call, i, output_names_[i], result.type(), result.shape());
    std::ranges::copy(result.bytes(), static_cast<std::byte*>(target.GetTensorMutableRawData()));
  }
}

/// It waits for the result, so ONNX Runtime may copy or reuse any tensor afterwards.
void FusedNode::run_on_gpu_tensors(Slot& slot, int gpu, const Ort::KernelContext& call) const {
  ExecutionContext& context = slot.context;
  // Beside ONNX Runtime's CUDA provider, the inputs come from that one's stream.
  void* stream = call.GetGPUComputeStream();
  if (stream == nullptr) stream = settings_.stream;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const Ort::ConstValue value = call.GetInput(inputs_[i].place);
    const void* data = value.GetTensorRawData();
    if (!can_bind(value, gpu)) {
      const auto bytes = static_cast<std::int64_t>(value.GetTensorSizeInBytes());
      void* aligned = slot.input_stand_ins[i].with_room_for(bytes, gpu);
      gpu_at(gpu).copy(aligned, data, bytes, stream);
      data = aligned;
    }
    context.bind_input(inputs_[i].name, data);
  }

  // A second call gives the same tensor.
  const auto tensor_for = [&](std::size_t i, const Shape& shape) {
    return make_output(call, i, output_names_[i], slot.outputs[i].type, shape);
  };
  std::vector<std::size_t> copied;
  for (std::size_t i = 0; i < slot.outputs.size(); ++i) {
    const TensorInfo& output = slot.outputs[i];
    if (!output.shape_depends_on_data) {
      if (Ort::UnownedValue target = tensor_for(i, output.shape); can_bind(target, gpu)) {
        context.bind_output(output.name, target.GetTensorMutableRawData());
        continue;
      }
    }
    const std::int64_t bytes = bytes_of(output.type, output.shape);
    context.bind_output(output.name, slot.output_stand_ins[i].with_room_for(bytes, gpu));
    copied.push_back(i);
  }

  context.enqueue(stream);
  context.synchronize();
  for (const std::size_t i : copied) {
    const Shape shape = context.output_shape(output_names_[i]);
    gpu_at(gpu).copy(tensor_for(i, shape).GetTensorMutableRawData(),
                     slot.output_stand_ins[i].memory.get(), bytes_of(slot.outputs[i].type, shape),
                     stream);
  }
}

}  // namespace qfuse::ort
