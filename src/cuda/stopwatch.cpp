#include "cuda/stopwatch.h"

#include <algorithm>
#include <map>
#include <random>
#include <vector>

#include "core/math.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kBeyondL2Bytes = 200 << 20;

/// Where a layer's buffers lie in one set of scratch tensors.
struct Placement {
  std::map<plan::BufferId, std::int64_t> offsets;
  std::int64_t bytes = 0;

  explicit Placement(const std::vector<plan::View>& views) {
    std::map<plan::BufferId, std::int64_t> sizes;
    for (const plan::View& view : views) {
      const plan::Spatial& size = view.extent.spatial;
      const std::int64_t last = view.index(view.extent.batch - 1, view.extent.channels - 1,
                                           {size[0] - 1, size[1] - 1, size[2] - 1});
      sizes[view.buffer] = std::max(sizes[view.buffer], (last + 1) * size_of(view.type));
    }
    for (const auto& [buffer, size] : sizes) {
      offsets[buffer] = bytes;
      bytes += round_up(size, 1024);
    }
  }
};

/// Bytes that vary like real data as codes, and are ordinary numbers as halves and floats. Zeros
/// would draw less power and run faster than real data does.
std::vector<std::uint16_t> random_block() {
  std::mt19937 random;
  std::vector<std::uint16_t> block(1 << 17);
  for (std::uint16_t& half : block) half = (random() & 0x8fffU) | 0x3000U;
  return block;
}

}  // namespace

std::byte* Stopwatch::reserve(Scratch& scratch, std::int64_t bytes) const {
  if (bytes > scratch.bytes) {
    static const std::vector<std::uint16_t> block = random_block();
    const std::span<const std::byte> pattern = std::as_bytes(std::span(block));
    const std::int64_t size = std::max(bytes, std::ssize(pattern));
    scratch = {};
    scratch = {device_.allocate(size), size};
    device_.upload(scratch.memory.get(), pattern);
    const CUdeviceptr start = device_address(scratch.memory.get());
    for (std::int64_t filled = std::ssize(pattern); filled < size; filled *= 2)
      check(driver().cuMemcpyDtoD(start + filled, start, std::min(filled, size - filled)),
            "filling scratch memory");
  }
  return static_cast<std::byte*>(scratch.memory.get());
}

double Stopwatch::time(const plan::Layer& layer, const LoadedLayer& loaded, int replays) {
  const Device::Scope scope = device_.use();
  std::vector<plan::View> read = layer.operands;
  read.push_back(layer.input);
  const Placement inputs(read);
  // A layer may read one part of a Concat and write another.
  std::vector<plan::View> written = layer.outputs;
  for (const plan::View& view : read)
    if (std::ranges::count(layer.outputs, view.buffer, &plan::View::buffer) > 0)
      written.push_back(view);
  const Placement outputs(written);

  const bool isolated = setting_ == Setting::isolated;
  const std::int64_t launches = std::clamp<std::int64_t>(
      kBeyondL2Bytes / (inputs.bytes + outputs.bytes) + 1, isolated ? 2 : 4, isolated ? 64 : 16);
  const std::int64_t sets = isolated ? launches : 1;
  const std::byte* input_sets = reserve(inputs_, sets * inputs.bytes);
  const std::byte* output_sets = reserve(outputs_, sets * outputs.bytes);

  std::vector<KernelCall> calls;
  for (std::int64_t i = 0; i < launches; ++i)
    calls.push_back(loaded.call(layer.input.extent.batch, [&](plan::BufferId buffer) {
      return outputs.offsets.contains(buffer)
                 ? output_sets + i % sets * outputs.bytes + outputs.offsets.at(buffer)
                 : input_sets + i % sets * inputs.bytes + inputs.offsets.at(buffer);
    }));
  const bool overlaps = !isolated && device_.target().overlaps_launches();
  const Graph graph(device_, calls, overlaps ? Overlap::with_previous : Overlap::none);
  return graph.median_us(device_, replays) / static_cast<double>(launches);
}

}  // namespace qfuse::cuda
