#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "qfuse/options.h"

namespace qfuse::cli::trtexec {

/// trtexec's command line. Lists of names stay as typed, since only the model can tell where a name
/// ends.
struct Flags {
  std::string onnx;
  std::string save_engine;
  std::string load_engine;
  std::string timing_cache;
  bool skip_inference = false;

  bool fp16 = false;
  bool bf16 = false;
  bool int8 = false;
  bool fp8 = false;
  bool best = false;
  bool strongly_typed = false;
  bool no_tf32 = false;
  std::string calibration_cache;
  bool obeys_precisions = false;
  std::string layer_precisions;

  std::string shapes;
  std::string min_shapes;
  std::string opt_shapes;
  std::string max_shapes;
  std::string input_formats;
  std::string output_formats;
  std::string load_inputs;
  std::string debug_tensors;
  std::optional<Effort> effort;

  double warm_up_ms = 200;
  double seconds = 3;
  bool is_endless = false;
  bool times_loading = false;
  std::int64_t iterations = 10;
  std::int64_t averaged_runs = 10;
  std::vector<double> percentiles{90, 95, 99};
  std::optional<Device> device;
  std::optional<int> target_sm;
  int streams = 1;
  bool transfers = true;

  bool verbose = false;
  bool detailed_layers = true;
  bool dump_layers = false;
  bool dump_profile = false;
  bool dump_output = false;
  bool dump_raw_bindings = false;
  std::string debug_files;
  std::string layers_file;
  std::string profile_file;
  std::string times_file;
  std::string output_file;

  bool help = false;
  std::vector<std::string> notices;  ///< One for each flag that has no effect.
};

/// Throws UsageError.
Flags parse_flags(std::span<const std::string> words);

std::string help_text();

}  // namespace qfuse::cli::trtexec
