#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "expand/walk.h"

// The composite operators. To add one, write a function of its Site with the help of
// expand/terms.h, and list it in the table at the end of that file.

namespace qfuse::expand {

class Site;

/// What the importer must know of an output.
struct Output {
  std::optional<DType> type;
  std::size_t like = 0;  ///< Otherwise it has the type of this input, or of the attribute "dtype".
  bool is_sequence = false;
  bool decides_size = false;  ///< See graph::Part.
  bool is_run_time = true;    ///< If an input is.
};

struct Definition {
  std::string_view name;
  Items (*expand)(const Site&);
  std::size_t fewest_inputs = 1;
  std::size_t most_inputs = 1;
  std::vector<std::string_view> attributes;
  std::vector<Output> outputs{{}};  ///< Empty where bodies decide them.
  std::int64_t oldest_opset = 0;    ///< See graph::Composite.
  std::string_view domain;
  const CustomOperator* custom = nullptr;  ///< If set, it takes any attributes.
};

using Definitions = std::vector<Definition>;

/// Null if there is none. The standard domain is "".
const Definition* find_definition(std::string_view domain, std::string_view name);

/// Among those that users have registered.
const Definition* find_custom_definition(std::string_view domain, std::string_view name);
void add_custom_definition(CustomOperator op);

/// The outputs of a Composite of `graph`. Those that nothing needs may be left empty.
Items expand_composite(Builder& builder, const graph::Graph& graph, graph::NodeId node,
                       Items inputs);

// Each is defined in the file of its name.
Definitions attention_operators();
Definitions control_flow_operators();
Definitions detection_operators();
Definitions einsum_operators();
Definitions frame_operators();
Definitions indexing_operators();
Definitions recurrent_operators();
Definitions sampling_operators();
Definitions searching_operators();
Definitions sequence_operators();

}  // namespace qfuse::expand
