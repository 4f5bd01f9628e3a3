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
  for (const auto& value : node.GetInputs()) {
    const bool is_port = std::ranges::count(ports, value.GetName(), &PortInfo::name) > 0;
    input_names_.push_back(is_port ? value.GetName() : "");
  }
  for (const auto& value : node.GetOutputs()) output_names_.push_back(value.GetName());
  if (has_fixed_shapes(model_)) engine_ = Engine::build(model_, settings_.options);
}

ExecutionContext FusedNode::take_context(const NamedShapes& shapes) {
  const std::lock_guard lock(mutex_);
  if (!engine_) {
    Options options = settings_.options;
    options.shapes = shapes;
    engine_ = Engine::build(model_, options);
  }
  if (idle_contexts_.empty()) return engine_->create_context();
  ExecutionContext context = std::move(idle_contexts_.back());
  idle_contexts_.pop_back();
  return context;
}

void FusedNode::compute(const Ort::KernelContext& call) {
  Inputs inputs;
  NamedShapes shapes;
  for (std::size_t i = 0; i < input_names_.size(); ++i) {
    if (input_names_[i].empty()) continue;
    inputs.emplace(input_names_[i], call.GetInput(i));
    shapes[input_names_[i]] = call.GetInput(i).GetTensorTypeAndShapeInfo().GetShape();
  }

  ExecutionContext context = take_context(shapes);
  if (settings_.gpu) {
    context.set_shapes(shapes);
    run_on_gpu_tensors(context, inputs, call);
  } else {
    run_on_host_tensors(context, inputs, call);
  }
  const std::lock_guard lock(mutex_);
  idle_contexts_.push_back(std::move(context));
}

void FusedNode::run_on_host_tensors(ExecutionContext& context, const Inputs& inputs,
                                    const Ort::KernelContext& call) const {
  NamedTensors tensors;
  for (const auto& [name, value] : inputs) tensors.emplace(name, tensor_of(value));
  const NamedTensors outputs = context.run(tensors);
  for (std::size_t i = 0; i < output_names_.size(); ++i) {
    const Tensor& result = outputs.at(output_names_[i]);
    Ort::UnownedValue target =
        make_output(call, i, output_names_[i], result.type(), result.shape());
    std::ranges::copy(result.bytes(), static_cast<std::byte*>(target.GetTensorMutableRawData()));
  }
}

/// It waits for the result, so ONNX Runtime may copy or reuse any tensor afterwards.
void FusedNode::run_on_gpu_tensors(ExecutionContext& context, const Inputs& inputs,
                                   const Ort::KernelContext& call) const {
  const Gpu& gpu = gpu_at(*settings_.gpu);
  // Beside ONNX Runtime's CUDA provider, the inputs come from that one's stream.
  void* stream = call.GetGPUComputeStream() ? call.GetGPUComputeStream() : settings_.stream;
  std::map<std::string, std::shared_ptr<void>> stand_ins;
  for (const TensorInfo& input : context.inputs()) {
    const void* data = inputs.at(input.name).GetTensorRawData();
    if (!can_bind(inputs.at(input.name), *settings_.gpu)) {
      const std::int64_t bytes = bytes_of(input.type, input.shape);
      void* aligned = (stand_ins[input.name] = gpu.allocate(bytes)).get();
      gpu.copy(aligned, data, bytes, stream);
      data = aligned;
    }
    context.bind_input(input.name, data);
  }

  // A second call gives the same tensor.
  const auto tensor_for = [&](const TensorInfo& output, const Shape& shape) {
    const std::size_t index = std::ranges::find(output_names_, output.name) - output_names_.begin();
    return make_output(call, index, output.name, output.type, shape);
  };
  const std::vector<TensorInfo> outputs = context.outputs();
  for (const TensorInfo& output : outputs) {
    if (!output.shape_depends_on_data &&
        can_bind(tensor_for(output, output.shape), *settings_.gpu)) {
      context.bind_output(output.name, tensor_for(output, output.shape).GetTensorMutableRawData());
    } else {
      stand_ins[output.name] = gpu.allocate(bytes_of(output.type, output.shape));
      context.bind_output(output.name, stand_ins[output.name].get());
    }
  }

  context.enqueue(stream);
  context.synchronize();
  for (const TensorInfo& output : outputs) {
    if (!stand_ins.contains(output.name)) continue;
    const Shape shape = context.output_shape(output.name);
    gpu.copy(tensor_for(output, shape).GetTensorMutableRawData(), stand_ins[output.name].get(),
             bytes_of(output.type, shape), stream);
  }
}

}  // namespace qfuse::ort
