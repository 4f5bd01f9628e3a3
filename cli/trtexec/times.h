#pragma once

#include <span>
#include <string>
#include <vector>

#include "qfuse/benchmark.h"
#include "trtexec/flags.h"

namespace qfuse::cli::trtexec {

/// One line.
std::string average_text(std::span<const TracedRun> runs);

/// The lines that scripts search for, from "=== Performance summary ===" on, after some averages.
std::string summary_text(const Trace& trace, const Flags& flags);
std::string times_json(const Trace& trace);

// `names` has one for each of the profile's layers.
std::string profile_text(const BenchmarkResult& profile, const std::vector<std::string>& names);
std::string profile_json(const BenchmarkResult& profile, const std::vector<std::string>& names);

}  // namespace qfuse::cli::trtexec
