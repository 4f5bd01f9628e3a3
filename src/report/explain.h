#pragma once

#include <string>
#include <string_view>

#include "graph/graph.h"
#include "graph/remarks.h"
#include "plan/backend.h"

namespace qfuse::report {

/// For people, in 100 columns: where the time goes, what was missed, and the layers.
std::string explain_text(const plan::Program& program, const graph::Remarks& remarks,
                         std::string_view device);

/// All of that and the details, as one JSON object. Bytes of names that are not UTF-8 become
/// U+FFFD.
std::string explain_json(const plan::Program& program, const graph::Remarks& remarks,
                         std::string_view device);

/// The same as a picture, with the tensors between the layers. It holds no script and no link.
std::string explain_svg(const plan::Program& program, const graph::Graph& imported,
                        const graph::Remarks& remarks, std::string_view device);

}  // namespace qfuse::report
