#pragma once

#include <cstdint>

#include "cuda/families/global_pool/partition.h"

namespace qfuse::cuda {

/// The stages of a layer: two products, with a global average before them, a multiply by their
/// result after them, or both.
struct ExcitationStages {
  explicit ExcitationStages(const plan::Layer& layer);

  const plan::Stage* averaging;  ///< Null without one, as the next.
  const plan::Stage* multiply;
  const plan::Stage& first;
  const plan::Stage& second;
  const plan::Pooling* pool;
  const plan::Convolution& reduce;
  const plan::Convolution& expand;
};

/// The host side of struct Matrix in product.cuh.
struct MatrixLayout {
  std::int64_t quads = 0;  ///< Of filters.
  std::int64_t team = 1;
  std::int64_t steps = 0;

  MatrixLayout(const Partition& partition, DType type, std::int64_t filters, std::int64_t length);

  std::int64_t bytes() const { return 16 * quads * (1 + steps * team); }
};

/// The host side of struct Parameters in excitation.cuh.
struct ParameterLayout {
  MatrixLayout reduce;
  MatrixLayout expand;
  std::int64_t table_bytes = 0;

  ParameterLayout(const Partition& partition, const ExcitationStages& block);

  std::int64_t bytes() const { return table_bytes + reduce.bytes() + expand.bytes(); }
};

/// All but the tables of the multiply.
Constants pack_parameters(const Partition& partition, const ExcitationStages& block);

}  // namespace qfuse::cuda
