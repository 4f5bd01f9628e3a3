#pragma once

#include <cstdint>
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
#include "plan/lower/weight_cache.h"
#include "plan/resizer.h"
#include "qfuse/options.h"

namespace qfuse::engine {

/// A source compiled for one device.
struct Built {
  /// The better ones last.
  enum class Kernels : std::uint8_t {
    flexible,     ///< See plan::Resizer::flexible().
    specialized,  ///< See plan::Resizer::specialized() and build_for_batch().
    tuned,
  };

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

  Kernels kernels = Kernels::tuned;
  /// Only for a model with symbolic sizes, whose other sizes start from these.
  std::shared_ptr<plan::WeightCache> weight_cache;
  plan::PriceList prices;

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

/// As `base`, with the cost model's kernels for a larger batch, compiled in the background.
Built build_for_batch(const graph::Graph& imported, const Built& base, std::int64_t batch);

/// Compiles the flexible kernels that go with `base`. Null if its settings or its back end want
/// none, or if the model takes no other size.
std::shared_ptr<const plan::Resizer> make_resizer(const graph::Graph& imported, const Built& base);

/// As specialize(), but from that resizer, with kernels that are flexible or specialized.
Built resize(const graph::Graph& imported, const Built& base, const plan::Resizer& resizer,
             const graph::InputShapes& shapes, Built::Kernels kernels);

/// Whether they are the same but for their first extents.
bool differ_in_batch_at_most(const graph::InputShapes& first, const graph::InputShapes& second);

}  // namespace qfuse::engine
