#pragma once

#include <cstdint>
#include <vector>

#include "plan/ir/layer.h"

// Where a model quantizes before an activation, as ONNX Runtime's quantizer does, all that follows
// is a function of one code. Reading it from a table is quicker than computing it.

namespace qfuse::cuda {

constexpr std::int64_t kEntriesOfALookup = 256;

struct Lookup {
  plan::Register code;    ///< A Round to i8 or u8. Its byte is the index.
  plan::Register result;  ///< Depends on nothing else, not even on the channel.
};

/// Those that save time, in the order of their results.
std::vector<Lookup> find_lookups(const plan::Epilogue& epilogue);

/// Arguments::lookups: the entries of each stage's lookups in turn.
std::vector<float> lookup_entries(const plan::Layer& layer);

}  // namespace qfuse::cuda
