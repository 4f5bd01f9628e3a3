#pragma once

#include <cstdint>

// What a file may ask for; docs/robustness.md states them. Each is far above any real model, and is
// checked before memory is taken.

namespace qfuse::limits {

constexpr std::int64_t kAxes = 32;
constexpr std::int64_t kElements = std::int64_t{1} << 40;

constexpr std::int64_t kNodes = 1'000'000;
constexpr std::int64_t kValuesOfANode = 16'384;  ///< Its inputs and outputs together.
constexpr std::int64_t kNestedGraphs = 16;
constexpr std::int64_t kNestedCalls = 64;     ///< Of a model's own functions.
constexpr std::int64_t kIterations = 10'000;  ///< Of one loop.

// A few bytes of a model can ask the builder to compute this much. A fuzzer gets less, so that all
// that it sees running out of memory has escaped the limits.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr std::int64_t kComputedElements = 1 << 16;
constexpr std::int64_t kTableEntries = 1 << 14;
constexpr std::int64_t kExpandedNodes = 1 << 11;
constexpr std::int64_t kInlinedBytes = 1 << 20;
#else
constexpr std::int64_t kComputedElements = std::int64_t{1} << 31;  ///< Of a tensor.
constexpr std::int64_t kTableEntries = 1 << 28;                    ///< Along an axis.
constexpr std::int64_t kExpandedNodes = 200'000;  ///< That loops and composite operators add.
constexpr std::int64_t kInlinedBytes = 1 << 30;   ///< Of the nodes that calls of functions add.
#endif

}  // namespace qfuse::limits
