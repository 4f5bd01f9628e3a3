#include "fused_node.h"

#include <algorithm>

#include "part.h"
#include "qfuse/error.h"
#include "status.h"
#include "types.h"

namespace qfuse::ort {
namespace {

Tensor tensor_of(const Ort::ConstValue& value) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  const DType type = type_of(info.GetElementType()).value();
  auto* data = static_cast<std::byte*>(const_cast<void*>(value.GetTensorRawData()));
  if (data != nullptr && reinterpret_cast<std::uintptr_t>(data) % kBindingAlignment == 0)
    return {type, info.GetShape(), std::shared_ptr<std::byte>(data, [](std::byte*) {})};
  Tensor aligned(type, info.GetShape());
  std::copy_n(data, aligned.bytes().size(), aligned.bytes().data());
  return aligned;
}

}  // namespace

FusedNode::FusedNode(Model model, const Ort::ConstNode& node, Options options)
    : OrtNodeComputeInfo{.ort_version_supported = kApiVersion},
      model_(std::move(model)),
      options_(std::move(options)) {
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
  if (has_fixed_shapes(model_)) engine_ = Engine::build(model_, options_);
}

ExecutionContext FusedNode::take_context(const NamedTensors& inputs) {
  const std::lock_guard lock(mutex_);
  if (!engine_) engine_ = Engine::build(model_, options_, inputs);
  if (idle_contexts_.empty()) return engine_->create_context();
  ExecutionContext context = std::move(idle_contexts_.back());
  idle_contexts_.pop_back();
  return context;
}

void FusedNode::compute(const Ort::KernelContext& call) {
  NamedTensors inputs;
  for (std::size_t i = 0; i < input_names_.size(); ++i)
    if (!input_names_[i].empty()) inputs.emplace(input_names_[i], tensor_of(call.GetInput(i)));

  ExecutionContext context = take_context(inputs);
  const NamedTensors outputs = context.run(inputs);
  for (std::size_t i = 0; i < output_names_.size(); ++i) {
    const Tensor& result = outputs.at(output_names_[i]);
    Ort::UnownedValue target = call.GetOutput(i, result.shape());
    if (target.GetTensorSizeInBytes() != result.bytes().size())
      throw Error("qfuse and ONNX Runtime differ in the type of '" + output_names_[i] + "'");
    std::ranges::copy(result.bytes(), static_cast<std::byte*>(target.GetTensorMutableRawData()));
  }
  const std::lock_guard lock(mutex_);
  idle_contexts_.push_back(std::move(context));
}

}  // namespace qfuse::ort
