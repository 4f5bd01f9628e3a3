#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "plan/ir/layer.h"

// Where a model quantizes before an activation, as ONNX Runtime's quantizer does, all that follows
// is a function of one code. Reading it from a table is quicker than computing it.

namespace qfuse::cuda {

constexpr std::int64_t kEntriesOfALookup = 256;

/// For each step that a lookup replaces, the Round to i8 or u8 whose byte is the index. The step
/// depends on nothing else, not even on the channel.
using Lookups = std::map<plan::Register, plan::Register>;

/// Those that save time.
Lookups find_lookups(const plan::Epilogue& epilogue);

/// Of the entries for a step: i8 or u8 if it gives codes, else f32. A warp reads all over a table,
/// and each cache line that it touches costs a cycle.
DType entry_type(const plan::Step& step);

/// The static shared memory of a kernel that copies the layer's entries there. It is 0 if there are
/// none, or too many to be worth it.
std::int64_t shared_bytes_for_lookups(const plan::Layer& layer);

/// Arguments::lookups: the entries of each stage's lookups in turn, padded to that size.
std::vector<std::byte> lookup_entries(const plan::Layer& layer);

}  // namespace qfuse::cuda
