#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "cpu/kernels/kernels.h"
#include "cpu/shared_work.h"
#include "plan/ir/faults.h"
#include "plan/ir/stage.h"

namespace qfuse::cpu {

/// What one thread knows of the run that it works on.
struct Frame {
  std::span<std::byte* const> buffers;  ///< By BufferId.
  std::int64_t samples;
  std::int64_t threads;
  SharedWork* work;
  std::byte* scratch;               ///< This thread's own, aligned to 64 bytes.
  std::atomic<plan::Fault>* fault;  ///< Where the layer reports one.
};

/// A layer made ready to run. It refers to the layer and to the kernels.
class Routine {
 public:
  virtual ~Routine() = default;

  virtual std::string_view family() const = 0;
  virtual std::int64_t scratch_bytes() const = 0;

  /// Every thread calls it, and it returns when the whole layer is done.
  virtual void run(const Frame& frame) const = 0;
};

/// Any convolution, as a matrix product of input patches and packed weights.
std::unique_ptr<const Routine> make_convolution(const plan::Stage& stage,
                                                const plan::Convolution& conv,
                                                const Kernels& kernels);

bool runs_as_depthwise(const plan::Convolution& conv);
std::unique_ptr<const Routine> make_depthwise(const plan::Stage& stage,
                                              const plan::Convolution& conv,
                                              const Kernels& kernels);

std::unique_ptr<const Routine> make_pooling(const plan::Stage& stage, const plan::Pooling& pool,
                                            const Kernels& kernels);

std::unique_ptr<const Routine> make_resampling(const plan::Stage& stage, const Kernels& kernels);

std::unique_ptr<const Routine> make_pointwise(const plan::Stage& stage, const Kernels& kernels);

/// A Reduction or a Ranking.
std::unique_ptr<const Routine> make_rows(const plan::Stage& stage, const Kernels& kernels);

std::unique_ptr<const Routine> make_matrix_product(const plan::Stage& stage,
                                                   const Kernels& kernels);

std::unique_ptr<const Routine> make_attention(const plan::Stage& stage, const Kernels& kernels);
std::unique_ptr<const Routine> make_linear_attention(const plan::Stage& stage,
                                                     const Kernels& kernels);

/// A Reduction or a Ranking of long integers.
std::unique_ptr<const Routine> make_integer_rows(const plan::Stage& stage, const Kernels& kernels);

/// A Gather, Integers, or a Resampling of long integers.
std::unique_ptr<const Routine> make_elements(const plan::Stage& stage, const Kernels& kernels);

/// A Scatter, CumSum, Positions or Suppress.
std::unique_ptr<const Routine> make_lines(const plan::Stage& stage);

std::unique_ptr<const Routine> make_custom(const plan::Stage& stage);

/// A GridSample or PoolRegions.
std::unique_ptr<const Routine> make_sampling(const plan::Stage& stage, const Kernels& kernels);

std::unique_ptr<const Routine> make_weighted_samples(const plan::Stage& stage,
                                                     const Kernels& kernels);

std::unique_ptr<const Routine> make_fit_frame(const plan::Stage& stage, const Kernels& kernels);

}  // namespace qfuse::cpu
