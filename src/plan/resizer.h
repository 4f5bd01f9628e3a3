#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/remarks.h"
#include "plan/backend.h"
#include "plan/fuse/price_list.h"
#include "plan/options.h"

namespace qfuse::plan {

/// What a build knows of a model's other input sizes.
struct SizeSamples {
  /// Not fused yet. The first is of the size that was built. What is the same in all of them is
  /// taken to be so at every size, and a size that differs in it costs a compilation.
  std::vector<Plan> plans;
  PriceList prices;  ///< Those that the built size was fused by.
  Options options;
};

/// Makes programs for other input sizes from the choices of one build, and times nothing. Any
/// number of threads may use it at once. It takes plans that are not fused yet.
class Resizer {
 public:
  virtual ~Resizer() = default;

  /// Of kernels that take the sizes at run time, and that it holds already. A layer that has none
  /// is compiled when the program is loaded.
  virtual std::shared_ptr<const Program> flexible(const Plan& plan,
                                                  graph::Remarks& remarks) const = 0;

  /// Compiles and loads kernels for this size alone. It is meant for a thread in the background, so
  /// it takes little of the processor and calls none of the user's callbacks.
  virtual std::shared_ptr<const Program> specialized(const Plan& plan,
                                                     graph::Remarks& remarks) const = 0;

  /// The names of the layers without a flexible kernel.
  virtual std::vector<std::string> fixed_layers() const = 0;

  /// The flexible kernels.
  virtual KernelArchive archive() const = 0;
};

}  // namespace qfuse::plan
