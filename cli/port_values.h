#pragma once

#include <map>
#include <string>
#include <vector>

#include "qfuse/model.h"

namespace qfuse::cli {

/// Splits each NAME=VALUE of a repeated flag, where NAME is one of `ports` and may itself hold '='.
/// With a single port, NAME= may be left out. `role` is "input" or "output", for messages.
std::map<std::string, std::string> port_values(const std::vector<std::string>& words,
                                               const std::vector<PortInfo>& ports,
                                               const std::string& role);

/// "float32 Nx3x224x224".
std::string describe(const PortInfo& port);

}  // namespace qfuse::cli
