#pragma once

#include <string>
#include <string_view>

#include "engine/source.h"

// The layout is in docs/internals.md.

namespace qfuse::engine {

/// Whether `bytes` begin as an engine file does, however damaged or short the rest is.
bool is_engine_file(std::string_view bytes);

std::string encode_engine(const graph::Graph& graph, const Settings& settings,
                          const plan::KernelArchive& archive);

/// Throws Error for a file that is truncated, damaged or of a later format. The graph's constants
/// lie in `bytes`, and keep them alive.
Source decode_engine(std::string bytes);

}  // namespace qfuse::engine
