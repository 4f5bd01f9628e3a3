#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace qfuse::graph {

/// Tap t of output o reads element o * stride - pad_before + t * dilation.
/// With ceil_mode, the last window may reach beyond pad_after.
struct WindowAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad_before = 0;
  std::int64_t pad_after = 0;
};

/// Whether some window holds only padding.
bool has_empty_window(const WindowAxis& axis);

/// One entry for each of the one to three spatial axes.
using Window = std::vector<WindowAxis>;

/// Applies defaults, auto_pad and ceil_mode to an input [batch, channels, spatial...].
/// Throws Error if they do not fit it.
Window resolve_window(const WindowAttributes& attributes, const Shape& input);

/// The same for a Conv, whose kernel is that of its weights.
Window resolve_window(const Conv& conv, const Shape& input, const Shape& weights);

/// The window of the Conv that a ConvTranspose transposes: its `output` is the extent of `input`,
/// and its `input` that of the result, which may go on beyond the last tap.
Window resolve_window(const ConvTranspose& conv, const Shape& input, const Shape& weights);

/// One window over all of the input.
Window global_window(const Shape& input);

/// The window of a Conv, ConvTranspose, any pool or a ReduceMean, in a graph that has shapes.
Window window_of(const Graph& graph, NodeId node);

}  // namespace qfuse::graph
