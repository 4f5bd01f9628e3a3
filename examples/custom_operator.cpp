// A library with one custom operator, example::SoftThreshold, which moves each number towards 0 by
// the attribute `amount`. Give it to the command line as --operators build/libcustom_operator.so.

#include <qfuse/qfuse.h>

#include <algorithm>
#include <cstdint>
#include <sstream>

namespace {

float amount_of(const qfuse::CustomNode& node) {
  const auto found = node.attributes.find("amount");
  if (found == node.attributes.end() || !std::holds_alternative<float>(found->second))
    throw qfuse::Error("it needs a float attribute 'amount'");
  return std::get<float>(found->second);
}

std::vector<qfuse::Shape> output_shapes(const qfuse::CustomNode& node) {
  if (node.inputs.size() != 1 || node.inputs[0].type != qfuse::DType::f32)
    throw qfuse::Error("it takes one tensor of float32");
  return {node.inputs[0].shape};
}

void run_on_cpu(const qfuse::CustomNode& node, qfuse::CustomBuffers buffers) {
  const float amount = amount_of(node);
  const auto* x = static_cast<const float*>(buffers.inputs[0]);
  std::transform(x, x + qfuse::element_count(node.inputs[0].shape),
                 static_cast<float*>(buffers.outputs[0]),
                 [&](float value) { return value - std::clamp(value, -amount, amount); });
}

// The source is written for one node, so its size and its attribute are constants.
qfuse::CustomKernel kernel(const qfuse::CustomNode& node) {
  constexpr std::int64_t kThreads = 256;
  const std::int64_t count = qfuse::element_count(node.inputs[0].shape);
  std::ostringstream source;
  source << "constexpr long long kCount = " << count << ";\n"
         << "constexpr float kAmount = " << std::hexfloat << amount_of(node) << ";\n"
         << R"(
    __device__ void run(const float* x, float* y) {
      const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
      if (i < kCount) y[i] = x[i] - fminf(fmaxf(x[i], -kAmount), kAmount);
    })";
  return {.source = source.str(), .blocks = (count + kThreads - 1) / kThreads, .threads = kThreads};
}

}  // namespace

extern "C" void qfuse_register_operators() {
  qfuse::register_operator({.domain = "example",
                            .name = "SoftThreshold",
                            .output_shapes = output_shapes,
                            .run_on_cpu = run_on_cpu,
                            .kernel = kernel});
}
