// `qfuse triton`: a model for Triton Inference Server's Python back end. See
// python/qfuse/triton.py.

#include <algorithm>
#include <filesystem>
#include <map>

#include "commands.h"
#include "console.h"
#include "qfuse/qfuse.h"

namespace qfuse::cli {
namespace {

namespace fs = std::filesystem;

/// For the text format of Protocol Buffers.
std::string in_quotes(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') result += '\\';
    result += c == '\n' ? 'n' : c;
  }
  return result + '"';
}

std::string triton_type(const TensorInfo& port) {
  static const std::map<DType, std::string> kNames{
      {DType::f32, "FP32"}, {DType::f16, "FP16"},  {DType::f64, "FP64"},  {DType::i8, "INT8"},
      {DType::u8, "UINT8"}, {DType::i32, "INT32"}, {DType::i64, "INT64"}, {DType::boolean, "BOOL"}};
  if (!kNames.contains(port.type))
    throw Error("'" + port.name + "' is " + std::string(to_string(port.type)) +
                ", which Triton's Python back end does not pass\n"
                "  help: give it the format fp32 with --input-format or --output-format");
  return "TYPE_" + kNames.at(port.type);
}

/// `extents` has -1 for each that may vary.
std::string port_entry(const std::string& role, const TensorInfo& port, Shape extents,
                       bool is_batched) {
  if (is_batched) extents.erase(extents.begin());
  std::string dims;
  for (const std::int64_t extent : extents)
    dims += (dims.empty() ? "" : ", ") + std::to_string(extent);
  // Triton has no scalars, but it can hide an axis of one element behind the batch's.
  const char* reshape = is_batched && dims.empty() ? " reshape { shape: [] }" : "";
  return role + " { name: " + in_quotes(port.name) + " data_type: " + triton_type(port) +
         " dims: [" + (dims.empty() ? "1" : dims) + "]" + reshape + " }\n";
}

std::string configuration(const Engine& engine, std::int64_t largest_batch) {
  const bool is_batched = engine.batch_is_dynamic();
  std::string text = "backend: \"python\"\n";
  if (is_batched)
    text += "max_batch_size: " + std::to_string(largest_batch) + "\ndynamic_batching {}\n";

  const std::vector<PortInfo> declared = engine.model().inputs();
  bool has_open_sizes = false;
  for (std::size_t i = 0; const TensorInfo& input : engine.inputs()) {
    const Shape& own = declared[i++].extents;
    const bool is_known = own.size() == input.model_shape.size();
    const bool is_open = !is_known || std::count(own.begin() + is_batched, own.end(), -1) > 0;
    has_open_sizes |= is_open;
    text +=
        port_entry("input", input,
                   !is_open                                        ? input.shape
                   : is_known && input.layout == MemoryLayout::chw ? own
                                                                   : Shape(input.shape.size(), -1),
                   is_batched);
  }
  for (const TensorInfo& output : engine.outputs()) {
    const bool is_open = has_open_sizes || output.shape_depends_on_data;
    text += port_entry("output", output, is_open ? Shape(output.shape.size(), -1) : output.shape,
                       is_batched);
  }

  if (engine.device() == Device::cpu()) return text + "instance_group { kind: KIND_CPU }\n";
  return text +
         "instance_group { kind: KIND_GPU }\n"
         "parameters { key: \"FORCE_CPU_ONLY_INPUT_TENSORS\" value { string_value: \"no\" } }\n";
}

}  // namespace

void triton(const Arguments& arguments) {
  const TritonArguments& own = arguments.triton;
  const std::string name = own.name.empty() ? fs::path(arguments.model).stem().string() : own.name;
  if (name.find('/') != std::string::npos || name.starts_with('.'))
    throw UsageError("the model's name would be '" + name + "'; give --name a plain one");
  const fs::path folder = fs::path(own.repository) / name;
  // It may hold settings that its owner wrote.
  if (std::error_code ignored; fs::exists(folder, ignored))
    throw Error("'" + folder.string() + "' exists already; remove it, or give another --name");

  const Model model = Model::load(arguments.model);
  const Engine engine = Engine::build(model, build_options(model, arguments));
  const std::string config = configuration(engine, own.largest_batch);
  std::error_code error;
  if (fs::create_directories(folder / "1", error); error)
    throw Error("cannot create '" + folder.string() + "': " + error.message());
  engine.save(folder / "1/model.qfe");
  write_file(folder / "1/model.py", "from qfuse.triton import TritonPythonModel\n");
  write_file(folder / "config.pbtxt", config);
  if (!engine.batch_is_dynamic())
    print_message(Severity::warning,
                  "the engine's batch size is not dynamic, so Triton cannot batch its requests");
  print_message(Severity::info, "the model is in " + folder.string());
}

}  // namespace qfuse::cli
