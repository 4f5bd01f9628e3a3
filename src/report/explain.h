#pragma once

#include <string>
#include <string_view>

#include "graph/graph.h"
#include "graph/remarks.h"
#include "plan/backend.h"

namespace qfuse::report {

/// The layers with their kernels, the missed fusions and the arena's size, for people.
std::string explain_text(const plan::Program& program, const graph::Remarks& remarks,
                         std::string_view device);

/// The same as one JSON object. Bytes of names that are not UTF-8 become U+FFFD.
std::string explain_json(const plan::Program& program, const graph::Remarks& remarks,
                         std::string_view device);

/// The same as a picture, with the tensors between the layers. It holds no script and no link.
std::string explain_svg(const plan::Program& program, const graph::Graph& imported,
                        const graph::Remarks& remarks, std::string_view device);

}  // namespace qfuse::report
