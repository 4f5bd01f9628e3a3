#pragma once

#include "part.h"
#include "settings.h"

namespace qfuse::ort {

/// The parts of `graph` that engines run. Each node that is left out is reported to on_message.
std::vector<Part> partition(const Ort::ConstGraph& graph, const Settings& settings);

}  // namespace qfuse::ort
