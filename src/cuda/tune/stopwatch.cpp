#include "cuda/tune/stopwatch.h"

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "core/math.h"
#include "plan/ir/walk.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kBeyondL2Bytes = 200 << 20;
/// Beside this, the gap between two launches is too short to matter.
constexpr double kLongLayerUs = 500;

/// Repeated launches find their instructions cached. In a network they come from memory, and the
/// overlap with the layer before hides only the first of them.
double cold_code_us(std::int64_t cubin_bytes) {
  constexpr std::int64_t kHiddenBytes = 64 << 10;
  constexpr double kBytesPerUs = 6000;
  return static_cast<double>(std::max<std::int64_t>(cubin_bytes - kHiddenBytes, 0)) / kBytesPerUs;
}

std::vector<std::uint16_t> random_block() {
  std::mt19937 random;
  std::vector<std::uint16_t> block(1 << 17);
  for (std::uint16_t& half : block) half = (random() & 0x8fffU) | 0x3000U;
  return block;
}

}  // namespace

Placement::Placement(const std::vector<plan::View>& views) {
  for (const plan::View& view : views)
    sizes[view.buffer] = std::max(sizes[view.buffer], round_up(plan::bytes_reached(view), 1024));
  for (const auto& [buffer, size] : sizes) offsets[buffer] = std::exchange(bytes, bytes + size);
}

plan::Memory allocate_random(const Device& device, std::int64_t bytes) {
  static const std::vector<std::uint16_t> block = random_block();
  plan::Memory memory = device.allocate(bytes);
  device.fill(memory.get(), bytes, std::as_bytes(std::span(block)));
  return memory;
}

std::byte* Scratch::reserve(const Device& device, std::int64_t bytes) {
  if (bytes > bytes_) {
    *this = {};
    memory_ = allocate_random(device, bytes);
    bytes_ = bytes;
  }
  return static_cast<std::byte*>(memory_.get());
}

double Stopwatch::time(const plan::Layer& layer, const LoadedLayer& loaded, int replays) {
  const Device::Scope scope = device_.use();
  std::vector<plan::View> read = layer.operands();
  read.push_back(layer.input());
  const Placement inputs(read);
  // A layer may read one part of a Concat and write another.
  std::vector<plan::View> written = layer.outputs();
  for (const plan::View& view : read)
    if (std::ranges::count(layer.outputs(), view.buffer, &plan::View::buffer) > 0)
      written.push_back(view);
  const Placement outputs(written);

  const bool isolated = setting_ == Setting::isolated;
  const std::int64_t beyond_l2 = kBeyondL2Bytes / (inputs.bytes + outputs.bytes) + 1;
  const std::int64_t launches = isolated ? std::clamp<std::int64_t>(beyond_l2, 2, 64)
                                : loaded.tactic().estimate_us() > kLongLayerUs
                                    ? 1
                                    : std::clamp<std::int64_t>(beyond_l2, 4, 16);
  const std::int64_t sets = isolated ? launches : 1;
  const std::byte* input_sets = inputs_.reserve(device_, sets * inputs.bytes);
  const std::byte* output_sets = outputs_.reserve(device_, sets * outputs.bytes);

  std::vector<KernelCall> calls;
  for (std::int64_t i = 0; i < launches; ++i)
    calls.push_back(loaded.call(layer.input().extent.batch, [&](plan::BufferId buffer) {
      return outputs.offsets.contains(buffer)
                 ? output_sets + i % sets * outputs.bytes + outputs.offsets.at(buffer)
                 : input_sets + i % sets * inputs.bytes + inputs.offsets.at(buffer);
    }));
  const bool overlaps = !isolated && device_.target().overlaps_launches();
  const Graph graph(device_, calls, overlaps ? Overlap::with_previous : Overlap::none);
  // While all cores compile, the GPU may wait for this thread in most replays.
  const double all_us =
      isolated ? graph.median_us(device_, replays) : graph.shortest_us(device_, replays);
  const double each_us = all_us / static_cast<double>(launches);
  return isolated ? each_us : each_us + cold_code_us(loaded.cubin_bytes());
}

}  // namespace qfuse::cuda
