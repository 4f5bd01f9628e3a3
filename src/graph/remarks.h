#pragma once

#include <set>
#include <string>
#include <vector>

namespace qfuse::graph {

/// A rewrite or fusion that did not happen.
struct Remark {
  std::vector<std::string> nodes;  ///< Names of ONNX nodes.
  std::string reason;
  std::string remedy;  ///< What the user can change.

  auto operator<=>(const Remark&) const = default;
};

class Remarks {
 public:
  /// Ignores a remark that it already holds.
  void missed(Remark remark);

  const std::vector<Remark>& all() const { return remarks_; }

  /// One line for each remark.
  std::string text() const;

 private:
  std::vector<Remark> remarks_;
  std::set<Remark> seen_;
};

}  // namespace qfuse::graph
