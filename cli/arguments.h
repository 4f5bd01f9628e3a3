#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "qfuse/benchmark.h"
#include "qfuse/options.h"
#include "qfuse/quantize.h"

namespace qfuse::cli {

/// The command line is wrong, whatever the files hold.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct DataArguments {
  std::string path;
  std::string labels;
  std::int64_t limit = 0;
};

struct QuantizeArguments {
  QuantizeOptions options;
  std::string onnx_file;
};

struct TritonArguments {
  std::string repository;
  std::string name;
  std::int64_t largest_batch = 32;
};

struct Arguments {
  void (*command)(const Arguments&) = nullptr;
  std::string model;
  Options options;
  BenchmarkOptions benchmark;
  QuantizeArguments quantize;
  TritonArguments triton;
  DataArguments data;
  std::string reference;
  std::string weights;
  std::string engine_file;
  std::string json_file;
  std::string svg_file;

  // NAME=VALUE as typed: only the model can tell where a name ends.
  std::vector<std::string> shapes;
  std::vector<std::string> min_shapes;
  std::vector<std::string> max_shapes;
  std::vector<std::string> input_formats;
  std::vector<std::string> output_formats;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

/// Nothing if it has answered --help or --version. Throws UsageError.
std::optional<Arguments> parse_arguments(int count, const char* const* words);

/// Reads "8x3x224x224". Throws UsageError.
Shape parse_shape(std::string_view text, std::string_view flag = "--shape");

/// Reads "sm_90". Throws UsageError.
int parse_sm(const std::string& flag, const std::string& text);

/// As parse_port_format(), but throws UsageError.
PortFormat parse_format(std::string_view text);

}  // namespace qfuse::cli
