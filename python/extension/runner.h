#pragma once

#include <cstdint>
#include <list>
#include <thread>
#include <vector>

#include "array.h"
#include "qfuse/engine.h"

namespace qfuse::python {

/// Calls an engine with Python's arrays. The GIL guards its members, and is released for the work.
class Runner {
 public:
  /// With `per_stream`, calls on different streams get different contexts, and so may overlap.
  Runner(Engine engine, bool per_stream);
  Runner(const Runner&) = delete;

  /// Returns the outputs. `out` is None, or a tuple of arrays to write them to.
  nb::tuple call(const nb::tuple& arrays, nb::handle out);

  /// Of the calls that have returned.
  void synchronize();

 private:
  /// Runs that are queued in one lane follow each other.
  struct Lane {
    void* stream = nullptr;
    std::thread::id thread;
    bool is_on_host = false;  ///< Such a call would wait for the lane's queued runs.

    bool operator==(const Lane&) const = default;
  };

  struct Slot {
    ExecutionContext context;
    Lane lane;
    bool busy = false;
    std::vector<Shape> input_shapes;  ///< That the context is set to.
    std::vector<TensorInfo> outputs;  ///< At those shapes.
  };

  /// Keeps other threads from a slot.
  class Lease {
   public:
    explicit Lease(Slot& slot) : slot_(slot) { slot.busy = true; }
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { slot_.busy = false; }

   private:
    Slot& slot_;
  };

  std::vector<Array> checked_inputs(const nb::tuple& arrays) const;
  Slot& idle_slot(void* stream, bool is_on_host);
  void set_shapes(Slot& slot, const std::vector<Array>& inputs) const;
  bool can_bind(const std::vector<Array>& arrays, const std::vector<TensorInfo>& ports) const;
  /// These two give the shapes of the outputs, where those depend on the data.
  NamedShapes run_in_place(Slot& slot, const std::vector<Array>& inputs,
                           const std::vector<Array>& outputs, void* stream) const;
  NamedShapes run_on_copies(Slot& slot, const std::vector<Array>& inputs,
                            const std::vector<Array>& outputs) const;

  Engine engine_;
  bool per_stream_;
  /// Nobody would learn of a bad index from an array that the GPU fills later.
  bool waits_for_runs_;
  std::vector<TensorInfo> inputs_;
  std::list<Slot> slots_;
};

}  // namespace qfuse::python
