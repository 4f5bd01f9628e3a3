#pragma once

#include <filesystem>
#include <set>
#include <string_view>

#include "graph/graph.h"

// An imported graph has types but no shapes (see graph::bind_shapes), and only the nodes that its
// outputs need. Constant nodes and initializers are constants, even those also listed as inputs.
// Node names are unique: an unnamed node is called TYPE_POSITION, a repeated name gets "#2".

namespace qfuse::onnx {

/// Reads an .onnx file and the external data in its folder. Errors begin with the path; one error
/// lists all unsupported nodes.
graph::Graph import_file(const std::filesystem::path& path);

/// The same for the `bytes` of a file that the caller has already read from `path`. Adds the files
/// of its external data to `data_files`.
graph::Graph import_file(const std::filesystem::path& path, std::string_view bytes,
                         std::set<std::filesystem::path>& data_files);

/// Reads a model in memory, such as one from export_model(). All external data lies in `weights`,
/// a u8 tensor. Constants share its storage where that is aligned to their element size.
graph::Graph import_model(std::string_view model, const Tensor& weights = {});

}  // namespace qfuse::onnx
