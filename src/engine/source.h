#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "expand/bounds.h"
#include "graph/bind.h"
#include "graph/graph.h"
#include "plan/backend.h"
#include "plan/options.h"
#include "qfuse/options.h"

namespace qfuse::engine {

/// The choices of a build that an engine file remembers.
struct Settings {
  graph::InputShapes shapes;
  plan::Options plan;  ///< Its `disabled` names passes as well as fusions.
  bool tensor_cores = true;
  std::map<std::string, PortFormat> formats;
  std::vector<LayerPrecision> layer_precisions;
  std::string caveat;
  bool is_for_cpu = false;  ///< It was built there, whatever kernels it has inherited.
  expand::Bounds bounds;
  Effort effort = Effort::normal;  ///< Never none: the archive holds what the cost model picked.

  bool is_flexible = true;  ///< Whether it gets flexible kernels if its model has symbolic sizes.
  graph::InputShapes min_shapes;
  graph::InputShapes max_shapes;
  std::vector<graph::InputShapes> tuned_sizes;  ///< The others whose kernels the archive holds.
};

/// What a build starts from, and what an engine file holds. An ONNX file gives the graph alone.
struct Source {
  graph::Graph graph;  ///< As imported, without shapes, with quantized weights as codes.
  Settings settings;
  plan::KernelArchive archive;
  bool is_engine_file = false;
  std::set<std::filesystem::path> data_files;  ///< An ONNX file's external data.
  /// All that it was read or made from, which no result may replace. The paths are absolute.
  std::vector<std::filesystem::path> input_files;
};

/// Reads an ONNX file or an engine file, whichever the content is.
Source read_source(const std::filesystem::path& path);

/// The same for the content of a file. An ONNX model can have no external data.
Source parse_source(std::string bytes);

}  // namespace qfuse::engine
