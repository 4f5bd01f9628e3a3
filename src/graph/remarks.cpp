#include "graph/remarks.h"

#include <algorithm>
#include <utility>

#include "core/format.h"

namespace qfuse::graph {

void Remarks::missed(Remark remark) {
  if (seen_.insert(remark).second) remarks_.push_back(std::move(remark));
}

void Remarks::withdraw(const std::string& node) {
  const auto is_on_it = [&](const Remark& remark) {
    return remark.nodes.size() == 1 && remark.nodes.front() == node;
  };
  std::erase_if(remarks_, is_on_it);
  std::erase_if(seen_, is_on_it);
}

void Remarks::withdraw_all_on(const std::string& node) {
  const auto names_it = [&](const Remark& remark) {
    return std::ranges::count(remark.nodes, node) > 0;
  };
  std::erase_if(remarks_, names_it);
  std::erase_if(seen_, names_it);
}

std::string Remarks::text() const {
  std::string lines;
  for (const Remark& remark : remarks_) {
    std::string nodes;
    for (const std::string& node : remark.nodes) nodes += (nodes.empty() ? "" : ", ") + node;
    lines += formatted("{}: {}; {}\n", nodes, remark.reason, remark.remedy);
  }
  return lines;
}

}  // namespace qfuse::graph
