#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

namespace qfuse::graph {

/// A rewrite or fusion that did not happen.
struct Remark {
  std::vector<std::string> nodes;  ///< Names of ONNX nodes.
  std::string reason;
  std::string remedy;       ///< What the user can change in the model or the options, or "none...".
  bool was_slower = false;  ///< Whether it is possible, and lost on price.

  auto operator<=>(const Remark&) const = default;
};

/// A fusion that happened because it was the cheapest form.
struct Decision {
  std::vector<std::string> nodes;
  std::string reason;
};

class Remarks {
 public:
  /// Ignores a remark that it already holds.
  void missed(Remark remark);

  /// Drops the remarks on `node` alone, once a later stage has another way to fuse it.
  void withdraw(const std::string& node);

  /// Drops those too that name other nodes beside it.
  void withdraw_all_on(const std::string& node);

  void chose(Decision decision) { decisions_.push_back(std::move(decision)); }

  const std::vector<Remark>& all() const { return remarks_; }
  const std::vector<Decision>& decisions() const { return decisions_; }

  /// One line for each remark.
  std::string text() const;

 private:
  std::vector<Remark> remarks_;
  std::set<Remark> seen_;
  std::vector<Decision> decisions_;
};

}  // namespace qfuse::graph
