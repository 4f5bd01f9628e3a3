#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "graph/bind.h"
#include "graph/graph.h"
#include "plan/backend.h"
#include "plan/options.h"
#include "qfuse/options.h"

namespace qfuse::engine {

/// The choices of a build that an engine file remembers. The device is not among them.
struct Settings {
  graph::InputShapes shapes;
  plan::Options plan;  ///< Its `disabled` names passes as well as fusions.
  bool tensor_cores = true;
  std::map<std::string, PortFormat> formats;
  std::vector<LayerPrecision> layer_precisions;
  std::string caveat;
};

/// What a build starts from, and what an engine file holds. An ONNX file gives the graph alone.
struct Source {
  graph::Graph graph;  ///< As imported, without shapes, with quantized weights as codes.
  Settings settings;
  plan::KernelArchive archive;
  bool is_engine_file = false;
  std::set<std::filesystem::path> data_files;  ///< An ONNX file's external data.
  std::filesystem::path path;                  ///< Empty if it came from memory.
};

/// Reads an ONNX file or an engine file, whichever the content is.
Source read_source(const std::filesystem::path& path);

/// The same for the content of a file. An ONNX model can have no external data.
Source parse_source(std::string bytes);

}  // namespace qfuse::engine
