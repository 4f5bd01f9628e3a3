#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/source.h"
#include "graph/interpreter.h"
#include "graph/remarks.h"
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
};

/// The passes, then the fusions.
std::vector<std::string> pass_names();

/// Binds shapes, optimises, lowers and compiles. `options` overrides the source's settings. Unless
/// `inputs` is empty the program can run them. All is checked before the device is opened.
Built build(const Source& source, const Options& options, const graph::Tensors& inputs);

}  // namespace qfuse::engine
