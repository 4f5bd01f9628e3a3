#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "graph/interpreter.h"
#include "plan/backend.h"

namespace qfuse::check {

/// Runs single layers of a program, over buffers that the host reads and writes through views.
class LayerRunner {
 public:
  LayerRunner(const plan::Program& program, const plan::Backend& backend,
              const graph::Tensors& inputs);

  void run(std::size_t layer);

  Tensor read(const plan::View& view) const;
  /// `shape` is the port's, without padding.
  Tensor read(const plan::Port& port, const Shape& shape) const;
  void write(const plan::View& view, const Tensor& elements);

  /// Takes over a buffer from a runner whose plan has the same ones.
  void copy(plan::BufferId buffer, const LayerRunner& from);

  /// Fills an output with what shows up an element that is never written. One that overwrites an
  /// operand has that as its poison.
  void poison(const plan::Layer& layer, const plan::View& output,
              const std::optional<Tensor>& expected);

 private:
  void* allocate(const plan::Port& port);
  void* address(plan::BufferId buffer) const;
  std::vector<std::byte> download(plan::BufferId buffer) const;

  /// At this run's batch size, and without the axes along which it is broadcast.
  plan::View distinct_elements(plan::View view) const;

  const plan::Plan& plan_;
  const plan::Backend& backend_;
  std::map<plan::BufferId, plan::Memory> ports_;
  plan::Bindings bindings_;
  std::unique_ptr<plan::Executor> executor_;
};

}  // namespace qfuse::check
