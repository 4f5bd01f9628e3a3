#pragma once

#include <string>

#include "check/check.h"

namespace qfuse::report {

/// A table with the figures of each layer.
std::string check_table(const check::CheckReport& report);

/// One line: that all layers agree, or the first that differs and how.
std::string check_verdict(const check::CheckReport& report);

}  // namespace qfuse::report
