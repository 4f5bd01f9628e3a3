#include "graph/ops/composite.h"

#include "core/error.h"
#include "graph/ops/rules.h"

namespace qfuse::graph {

DType Composite::infer_type(const Operands& /*in*/) { return DType::boolean; }
Shape Composite::infer_shape(const Operands& /*in*/) { return {}; }
Tensor Composite::evaluate(const Call& /*call*/) { bug("a composite operator was not expanded"); }

DType Part::infer_type(const Operands& /*in*/) const { return type; }
Shape Part::infer_shape(const Operands& /*in*/) { bug("a composite operator was not expanded"); }
Tensor Part::evaluate(const Call& call) { return Composite::evaluate(call); }

}  // namespace qfuse::graph
