#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/device.h"
#include "engine/source.h"
#include "expand/expand.h"
#include "graph/interpreter.h"
#include "graph/remarks.h"
#include "passes/port_formats.h"
#include "plan/backend.h"
#include "qfuse/options.h"

namespace qfuse::engine {

/// A source compiled for one device.
struct Built {
  Settings settings;  ///< With the shape of every input.
  graph::Remarks remarks;
  Device device;
  std::shared_ptr<plan::Backend> backend;
  std::shared_ptr<const plan::Program> program;

  /// What the program must agree with: the expanded graph, and the nodes that the settings' formats
  /// and precisions add to it.
  graph::Graph literal;
  passes::Interface interface;  ///< At the plan's batch size.
  expand::Sizes sizes;

  const plan::Plan& plan() const { return program->plan(); }

  /// The plan's, without the list of sizes.
  std::span<const plan::Port> model_outputs() const {
    return std::span(plan().outputs).first(interface.outputs.size());
  }
};

/// The passes, then the fusions.
std::vector<std::string> pass_names();

/// Binds shapes, optimises, lowers and compiles. `options` overrides the source's settings. Unless
/// `inputs` is empty the program can run them. All is checked before the device is opened.
Built build(const Source& source, const Options& options, const graph::Tensors& inputs);

/// The same on a device that is open already, whose back end remembers its kernels between builds.
Built build_on(const OpenDevice& device, const Source& source, const Options& options,
               const graph::Tensors& inputs);

/// As `base`, and with its back end, but able to run inputs of other `shapes`.
Built specialize(const graph::Graph& imported, const Built& base, const graph::InputShapes& shapes);

}  // namespace qfuse::engine
