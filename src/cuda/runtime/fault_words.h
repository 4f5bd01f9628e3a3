#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "cuda/runtime/device.h"
#include "plan/ir/faults.h"

namespace qfuse::cuda {

/// A word for each layer, in page-locked host memory, where its kernel reports a fault. Reading
/// them takes no copy and no call of the driver.
class FaultWords {
 public:
  FaultWords(const Device& device, std::size_t layers);
  FaultWords(const FaultWords&) = delete;
  FaultWords& operator=(const FaultWords&) = delete;
  ~FaultWords();

  plan::Fault* of(std::size_t layer) const { return &words_[layer]; }

  std::optional<plan::LayerFault> first() const;
  void clear();

 private:
  std::span<plan::Fault> words_;
};

}  // namespace qfuse::cuda
