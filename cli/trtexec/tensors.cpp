#include "trtexec/tensors.h"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <limits>
#include <sstream>
#include <utility>

#include "qfuse/benchmark.h"
#include "qfuse/error.h"
#include "qfuse/npy.h"
#include "trtexec/json.h"
#include "trtexec/log.h"

namespace qfuse::cli::trtexec {
namespace {

Tensor read_raw(const std::string& path, const TensorInfo& input) {
  Tensor tensor(input.type, input.shape);
  const std::streamsize expected = std::ssize(tensor.bytes());
  std::ifstream file(path, std::ios::binary);
  std::streamsize found =
      file.read(reinterpret_cast<char*>(tensor.bytes().data()), expected).gcount();
  if (!file.is_open() || file.bad())
    throw Error("cannot read '" + path + "': " + std::strerror(errno));
  if (file.peek() != std::ifstream::traits_type::eof()) {
    std::error_code has_no_size;
    const auto size = static_cast<std::streamsize>(std::filesystem::file_size(path, has_no_size));
    found = has_no_size ? expected : size;  // Such as /dev/zero.
  }
  if (found != expected)
    throw Error("'" + path + "' has " + std::to_string(found) + " bytes; expected " +
                std::to_string(expected) + " for input '" + input.name + "', " +
                describe_binding(input) +
                "\n  help: give bytes without a header, as NumPy's tofile() writes, or a .npy or "
                ".npz file");
  return tensor;
}

Tensor read_input(const std::string& path, const TensorInfo& input) {
  // Scripts also give such names to raw bytes, and those have exactly the tensor's size.
  std::error_code ignored;
  const std::uintmax_t raw_bytes = element_count(input.shape) * size_of(input.type);
  if (!(path.ends_with(".npy") || path.ends_with(".npz")) ||
      std::filesystem::file_size(path, ignored) == raw_bytes)
    return read_raw(path, input);
  Tensor array = read_array(path, input.name);
  if (array.shape() != input.shape)
    throw Error("'" + path + "' has shape " + to_string(array.shape()) + "; expected " +
                to_string(input.shape) + " for input '" + input.name +
                "'\n  help: --shapes sets it");
  return needs_stand_in(input.type) && array.type() == DType::f32 ? array.converted(input.type)
                                                                  : array;
}

Tensor in_model_order(const TensorInfo& output, const NamedTensors& arrays) {
  const Tensor& array = arrays.at(output.name);
  return output.shape_depends_on_data ? array
                                      : from_layout(array, output.layout, output.model_shape);
}

}  // namespace

NamedTensors make_inputs(const std::vector<TensorInfo>& inputs,
                         const std::map<std::string, std::string>& files) {
  NamedTensors tensors;
  for (const TensorInfo& input : inputs) {
    const auto file = files.find(input.name);
    log(Level::info,
        "Using " + (file == files.end() ? "random values" : "values loaded from " + file->second) +
            " for input " + input.name);
    tensors.emplace(input.name, file == files.end() ? sample_input(input, tensors.size())
                                                    : read_input(file->second, input));
  }
  return tensors;
}

std::string describe_binding(const TensorInfo& port) {
  std::ostringstream text;
  text.precision(std::numeric_limits<float>::max_digits10);
  text << to_string(port.type) << ' ' << to_string(port.model_shape) << " in "
       << to_string(port.layout);
  if (port.scale) text << ", with scale " << *port.scale << " and zero point " << port.zero_point;
  return text.str();
}

std::string outputs_text(const std::vector<TensorInfo>& outputs, const NamedTensors& arrays) {
  std::ostringstream text;
  text.precision(std::numeric_limits<float>::max_digits10);
  text << "Output Tensors:\n";
  for (const TensorInfo& output : outputs) {
    const Tensor tensor = in_model_order(output, arrays);
    text << output.name << ": (" << to_string(tensor.shape()) << ")\n";
    const char* separator = "";
    for (const double value : to_doubles(tensor)) text << std::exchange(separator, " ") << value;
    text << '\n';
  }
  return text.str();
}

std::string outputs_json(const std::vector<TensorInfo>& outputs, const NamedTensors& arrays) {
  Json records = Json::array();
  for (const TensorInfo& output : outputs) {
    const Tensor tensor = in_model_order(output, arrays);
    records.push_back({{"name", output.name},
                       {"dimensions", to_string(tensor.shape())},
                       {"values", to_doubles(tensor)}});
  }
  return json_list(records) + '\n';
}

}  // namespace qfuse::cli::trtexec
