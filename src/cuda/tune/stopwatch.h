#pragma once

#include <cstdint>

#include "cuda/runtime/device.h"
#include "cuda/runtime/loaded_layer.h"

namespace qfuse::cuda {

/// Memory full of bytes that vary like real data as codes, and are ordinary numbers as halves and
/// floats. Zeros would draw less power and run faster than real data does.
plan::Memory allocate_random(const Device& device, std::int64_t bytes);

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

  /// Microseconds per launch: the median of `replays` replays of a graph of several launches.
  double time(const plan::Layer& layer, const LoadedLayer& loaded, int replays);

 private:
  /// Scratch memory that is only read, and memory that is written.
  struct Scratch {
    plan::Memory memory;
    std::int64_t bytes = 0;
  };
  std::byte* reserve(Scratch& scratch, std::int64_t bytes) const;

  Device device_;
  Setting setting_;
  Scratch inputs_;
  Scratch outputs_;
};

}  // namespace qfuse::cuda
