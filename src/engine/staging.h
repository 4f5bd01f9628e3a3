#pragma once

#include <cstdint>
#include <vector>

#include "graph/interpreter.h"
#include "plan/backend.h"

namespace qfuse::engine {

/// Device memory for a plan's inputs and outputs, for callers whose tensors are on the host.
/// The back end and the plan must outlive it.
class Staging {
 public:
  Staging(const plan::Backend& backend, const plan::Plan& plan) : backend_(backend), plan_(plan) {}

  /// Checks `inputs`, copies them to the device, and returns the bindings that run them.
  const plan::Bindings& upload(const graph::Tensors& inputs);

  /// The outputs, once the work on the back end's stream is done.
  graph::Tensors download() const;

 private:
  void reserve(std::int64_t batch);

  const plan::Backend& backend_;
  const plan::Plan& plan_;
  std::int64_t capacity_ = 0;
  std::vector<plan::Memory> memory_;  ///< The inputs, then the outputs.
  plan::Bindings bindings_;
};

}  // namespace qfuse::engine
