#pragma once

#include <optional>
#include <string>

#include "graph/graph.h"
#include "qfuse/layout.h"

// An input that takes frames is a model's own uint8 input, followed by a FitFrame node. Engine
// files, new sizes and checks therefore need to know nothing of it.

namespace qfuse::images {

struct FramedModel {
  graph::Graph graph;
  Shape usual_shape;  ///< Of one frame of the model's own size.
};

/// `format` names pixels. Throws Error if the input cannot take images.
FramedModel with_frames(const graph::Graph& model, const std::string& input,
                        const PortFormat& format, const ImageOptions& options);

/// `model`, whose inputs take frames where those of the same names do in `framed`, and with that
/// one's record of images if it has none. Throws Error if its own record contradicts the frames'.
graph::Graph with_frames_of(const graph::Graph& framed, graph::Graph model);

struct FrameInput {
  PortFormat format;
  ImageOptions photos;  ///< They make a photo a frame of the network's own size.
};

/// Nothing if the input takes no frames.
std::optional<FrameInput> frame_input(const graph::Graph& model, graph::ValueId input);

}  // namespace qfuse::images
