#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "cuda/runtime/device.h"
#include "cuda/runtime/loaded_layer.h"

namespace qfuse::cuda {

/// Memory full of bytes that vary like real data as codes, and are ordinary numbers as halves and
/// floats. Zeros would draw less power and run faster than real data does.
plan::Memory allocate_random(const Device& device, std::int64_t bytes);

/// Such memory for one use after the other, since the driver takes milliseconds to map a block.
class Scratch {
 public:
  /// Valid until the next call. It holds what the last user left.
  std::byte* reserve(const Device& device, std::int64_t bytes);

 private:
  plan::Memory memory_;
  std::int64_t bytes_ = 0;
};

/// Where the buffers under some views lie in one block of such memory.
struct Placement {
  explicit Placement(const std::vector<plan::View>& views);

  std::map<plan::BufferId, std::int64_t> sizes;
  std::map<plan::BufferId, std::int64_t> offsets;
  std::int64_t bytes = 0;
};

/// Times layers on scratch memory full of random numbers.
class Stopwatch {
 public:
  enum class Setting : std::uint8_t {
    /// As in a network: launches overlap, and tensors are in L2 as far as they fit. Long code is
    /// charged for being fetched.
    in_network,
    /// As layers are compared with cuDNN: no overlap, and tensors come from memory.
    isolated,
  };

  Stopwatch(Device device, Setting setting) : device_(std::move(device)), setting_(setting) {}

  /// Microseconds per launch: from `replays` replays of a graph of several launches.
  double time(const plan::Layer& layer, const LoadedLayer& loaded, int replays);

  /// Others may write to it between timings.
  Scratch& outputs() { return outputs_; }

 private:
  Device device_;
  Setting setting_;
  Scratch inputs_;
  Scratch outputs_;
};

}  // namespace qfuse::cuda
