// qfuse_endurance MODEL cpu|cuda INFERENCES
//
// Fails unless that many inferences, over eight threads with a context and a stream each, all give
// the same bits, and memory stays flat after the first tenth. The GPU must be otherwise idle.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <future>
#include <iostream>

#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/runtime/device.h"
#include "engine/check_input.h"
#include "qfuse/qfuse.h"

namespace qfuse::test {
namespace {

constexpr int kThreads = 8;
/// Under 12 bytes for each of 90,000 inferences: less than the smallest allocation.
constexpr std::int64_t kMostGrowth = 1 << 20;

struct Sample {
  NamedTensors inputs;
  NamedTensors outputs;
};
/// Runs alternate between them, so that a stale output is a wrong one.
using Samples = std::array<Sample, 2>;

class Client {
 public:
  Client(const Engine& engine, const std::optional<cuda::Device>& gpu)
      : context_(engine.create_context()),
        backend_(gpu ? cuda::make_backend({}) : cpu::make_backend()),
        stream_(gpu ? gpu->make_stream() : nullptr) {}

  /// The number of wrong outputs.
  std::int64_t run(const Samples& samples, std::int64_t inferences) {
    std::int64_t wrong = 0;
    for (std::int64_t i = 0; i < inferences; ++i) {
      const auto& [inputs, outputs] = samples[i % 2];
      for (const auto& [name, input] : inputs) context_.bind_input(name, address_of(input));
      // The two samples take turns in the memory of the first one's outputs.
      for (const auto& [name, output] : samples[0].outputs)
        context_.bind_output(name, address_of(output));
      context_.enqueue(stream_.get());
      context_.synchronize();
      for (const auto& [name, expected] : outputs) {
        Tensor actual(expected.type(), expected.shape());
        backend_->download(actual.bytes(), address_of(samples[0].outputs.at(name)));
        wrong += actual == expected ? 0 : 1;
      }
    }
    return wrong;
  }

 private:
  /// This client's own memory, which starts as a copy of the tensor.
  void* address_of(const Tensor& tensor) {
    plan::Memory& memory = memory_[&tensor];
    if (!memory) {
      memory = backend_->allocate(std::ssize(tensor.bytes()));
      backend_->upload(memory.get(), tensor.bytes());
    }
    return memory.get();
  }

  ExecutionContext context_;
  std::shared_ptr<plan::Backend> backend_;
  std::shared_ptr<CUstream_st> stream_;
  std::map<const Tensor*, plan::Memory> memory_;
};

std::int64_t host_bytes() {
  std::int64_t mapped_pages = 0;
  std::int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * getpagesize();
}

std::int64_t device_bytes(const std::optional<cuda::Device>& gpu) {
  if (!gpu) return 0;
  const auto scope = gpu->use();
  const auto ask = find_symbol<decltype(&cuMemGetInfo)>(cuda::driver().library, "cuMemGetInfo_v2");
  std::size_t free = 0;
  std::size_t total = 0;
  cuda::check(ask(&free, &total), "asking for the free memory");
  return static_cast<std::int64_t>(total - free);
}

bool endures(const char* model, Device device, std::int64_t inferences) {
  const Engine engine = Engine::load(model, {.device = device, .tune = false});
  Samples samples;
  std::uint64_t seed = 0;
  for (auto& [inputs, outputs] : samples) {
    for (const TensorInfo& input : engine.inputs())
      inputs[input.name] = engine::sample_input(input.type, input.shape, ++seed);
    outputs = engine.create_context().run(inputs);
  }
  if (samples[0].outputs == samples[1].outputs) throw Error("the model ignores its inputs");

  std::optional<cuda::Device> gpu;
  if (device != Device::cpu()) gpu.emplace(device.index);
  std::vector<Client> clients;
  for (int thread = 0; thread < kThreads; ++thread) clients.emplace_back(engine, gpu);

  const std::int64_t each = inferences / 10 / kThreads;
  std::int64_t wrong = 0;
  std::vector<std::int64_t> host_use;
  std::vector<std::int64_t> device_use;
  for (int tenth = 1; tenth <= 10; ++tenth) {
    std::vector<std::future<std::int64_t>> runs;
    for (Client& client : clients)
      runs.push_back(std::async(std::launch::async, [&] { return client.run(samples, each); }));
    for (auto& run : runs) wrong += run.get();
    host_use.push_back(host_bytes());
    device_use.push_back(device_bytes(gpu));
    std::cout << tenth * each * kThreads << " inferences, " << wrong << " wrong, "
              << host_use.back() / 1024 << " KiB on the host, " << device_use.back() / 1024
              << " KiB on the GPU\n"
              << std::flush;
  }
  return wrong == 0 && host_use.back() - host_use.front() <= kMostGrowth &&
         device_use.back() <= device_use.front();
}

}  // namespace
}  // namespace qfuse::test

int main(int argc, char** argv) try {
  using qfuse::Device;
  if (argc != 4) throw qfuse::Error("usage: qfuse_endurance MODEL cpu|cuda INFERENCES");
  const Device device = std::string_view(argv[2]) == "cpu" ? Device::cpu() : Device::cuda();
  return qfuse::test::endures(argv[1], device, std::stoll(argv[3])) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
