#pragma once

#include <set>

#include "graph/graph.h"
#include "qfuse/quantize.h"
#include "quantize/placement.h"

namespace qfuse::quantizer {

/// Throws Error for options that are out of range, or that need data where there is none.
void check_options(const QuantizeOptions& options, const CalibrationData& data);

/// What the options ask of one graph, which must outlive it.
struct Request {
  /// Throws Error for a name that the graph lacks, and if it has nothing to quantize.
  Request(const graph::Graph& graph, const QuantizeOptions& options);

  std::set<graph::ValueId> outputs;  ///< Those to quantize.
  Placement placement;
  std::set<graph::NodeId> in_float;     ///< By name, or because they decode boxes.
  std::vector<std::string> idle_names;  ///< Those of options.keep_float that change nothing.
  std::set<Site> sites;                 ///< Those that are left.
  std::set<graph::ValueId> values;      ///< Of the sites, and the outputs.
};

}  // namespace qfuse::quantizer
