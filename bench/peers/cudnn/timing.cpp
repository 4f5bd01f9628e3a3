#include "timing.h"

#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <random>

#include "plans.h"

namespace peer {
namespace {

constexpr size_t kRotatedBytes = size_t{200} << 20;  // four times the L2 cache of an H100
constexpr size_t kMostSets = 64;
constexpr size_t kReplays = 7;
constexpr size_t kAlignment = 1024;
constexpr size_t kNoiseBytes = size_t{256} << 10;
constexpr int64_t kLargestWorkspace = int64_t{4} << 30;
constexpr float kHopeless = 3;  // a plan this many times slower than the best is timed only once

template <auto destroy>
struct Destroyer {
  void operator()(auto* object) const { destroy(object); }
};
using DeviceBytes = std::unique_ptr<char, Destroyer<cudaFree>>;
using Event = std::unique_ptr<CUevent_st, Destroyer<cudaEventDestroy>>;
using Graph = std::unique_ptr<CUgraphExec_st, Destroyer<cudaGraphExecDestroy>>;

DeviceBytes allocate(size_t bytes) {
  char* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return DeviceBytes(memory);
}

Event create_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event));
  return Event(event);
}

template <class Convert>
std::vector<char> noise_as(Convert convert, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::vector<char> bytes(kNoiseBytes);
  for (size_t at = 0; at < bytes.size(); at += sizeof convert(0.0F)) {
    const auto element = convert(normal(random));
    std::memcpy(&bytes[at], &element, sizeof element);
  }
  return bytes;
}

/// Only scales and biases are FP32. They are small, so that INT8 outputs do not all saturate.
std::vector<char> noise(cudnnDataType_t type, unsigned seed) {
  if (type == CUDNN_DATA_HALF) return noise_as([](float x) { return __float2half(x); }, seed);
  if (type == CUDNN_DATA_FP8_E4M3) return noise_as([](float x) { return __nv_fp8_e4m3(x); }, seed);
  if (type == CUDNN_DATA_FLOAT) return noise_as([](float x) { return x / 1024; }, seed);
  return noise_as([](float x) { return static_cast<int8_t>(std::clamp(32 * x, -127.0F, 127.0F)); },
                  seed);
}

/// Zeros would flatter: the chip draws less power on them, and runs faster.
DeviceBytes random_memory(size_t bytes, cudnnDataType_t type, unsigned seed) {
  DeviceBytes memory = allocate(bytes);
  size_t filled = std::min(bytes, kNoiseBytes);
  check(cudaMemcpy(memory.get(), noise(type, seed).data(), filled, cudaMemcpyHostToDevice));
  for (; filled < bytes; filled *= 2) {
    check(cudaMemcpy(memory.get() + filled, memory.get(), std::min(filled, bytes - filled),
                     cudaMemcpyDeviceToDevice));
  }
  check(cudaDeviceSynchronize());
  return memory;
}

size_t aligned_bytes(const Dims& shape, const Precision& precision) {
  size_t bytes = precision.element_bytes;
  for (int64_t extent : shape) bytes *= extent;
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

/// So many sets of input and output that a walk over them finds none in the L2 cache.
class Rotation {
 public:
  Rotation(const Convolution& conv, const Precision& precision)
      : input_bytes_(aligned_bytes(conv.input_shape(), precision)),
        output_bytes_(aligned_bytes(conv.output_shape(), precision)),
        sets_(std::clamp<size_t>(kRotatedBytes / (input_bytes_ + output_bytes_) + 1, 2, kMostSets)),
        inputs_(random_memory(sets_ * input_bytes_, precision.tensor, 1)),
        outputs_(allocate(sets_ * output_bytes_)),
        weights_(random_memory(aligned_bytes(conv.weight_shape(), precision), precision.tensor, 2)),
        per_channel_(random_memory(conv.filters * sizeof(float), precision.bias, 3)) {}

  size_t sets() const { return sets_; }

  Operands operands(size_t set, void* workspace) const {
    return {inputs_.get() + set * input_bytes_, weights_.get(),
            outputs_.get() + set * output_bytes_, per_channel_.get(), workspace};
  }

 private:
  size_t input_bytes_, output_bytes_, sets_;
  DeviceBytes inputs_, outputs_, weights_, per_channel_;
};

Graph capture(cudaStream_t stream, const std::function<void()>& enqueue) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  enqueue();
  cudaGraph_t captured = nullptr;
  check(cudaStreamEndCapture(stream, &captured));
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiate(&graph, captured, 0));
  check(cudaGraphDestroy(captured));
  return Graph(graph);
}

/// As qfuse's side does it: the replays are queued behind one that does not count, so that none
/// waits for the host.
float median_us(const Graph& graph, cudaStream_t stream, size_t replays) {
  std::vector<Event> ends(replays + 1);
  std::generate(ends.begin(), ends.end(), create_event);
  for (const Event& end : ends) {
    check(cudaGraphLaunch(graph.get(), stream));
    check(cudaEventRecord(end.get(), stream));
  }
  check(cudaStreamSynchronize(stream));
  std::vector<float> milliseconds(replays);
  for (size_t i = 0; i < replays; ++i)
    check(cudaEventElapsedTime(&milliseconds[i], ends[i].get(), ends[i + 1].get()));
  std::sort(milliseconds.begin(), milliseconds.end());
  return 1000 * milliseconds[replays / 2];
}

}  // namespace

float fastest_us(cudnnHandle_t cudnn, cudaStream_t stream, const Form& form,
                 const std::vector<Descriptor>& plans, float to_beat) {
  const Rotation rotation(form.convolution, form.precision);
  float best = to_beat;
  for (const Descriptor& plan : plans) {
    const int64_t workspace_bytes = plan.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
    if (workspace_bytes > kLargestWorkspace) continue;
    const DeviceBytes workspace = allocate(workspace_bytes + kAlignment);
    const auto launch = [&](size_t set) {
      return execute(cudnn, form, plan, rotation.operands(set, workspace.get()));
    };
    if (launch(0) != CUDNN_STATUS_SUCCESS) continue;

    const Graph walk = capture(stream, [&] {
      for (size_t set = 0; set < rotation.sets(); ++set) check(launch(set));
    });
    if (median_us(walk, stream, 1) / rotation.sets() >= kHopeless * best) continue;
    best = std::min(best, median_us(walk, stream, kReplays) / rotation.sets());
  }
  return best;
}

}  // namespace peer
