#include "graph/ops.h"

namespace qfuse::graph {

const Signature& signature(const Op& op) {
  return std::visit(
      []<class Kind>(const Kind& kind) -> const Signature& {
        if constexpr (requires { Kind::kSignatures; })
          return Kind::kSignatures[static_cast<std::size_t>(kind.kind)];
        else if constexpr (std::is_same_v<Kind, Composite>)
          return kind.signature;
        else
          return Kind::kSignature;
      },
      op);
}

bool is_unary(const Op& op) {
  return std::visit([]<class Kind>(const Kind&) { return Unary<Kind>; }, op);
}

bool is_binary(const Op& op) {
  return std::visit([]<class Kind>(const Kind&) { return Binary<Kind>; }, op);
}

}  // namespace qfuse::graph
