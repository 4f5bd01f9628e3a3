#include "trtexec/raw_files.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "destinations.h"
#include "qfuse/error.h"
#include "qfuse/files.h"
#include "trtexec/log.h"

namespace qfuse::cli::trtexec {
namespace {

/// As trtexec names it: "images.input.1.3.224.224.fp32.raw".
std::string raw_file_name(const std::string& name, const std::string& role, const Tensor& tensor) {
  static const std::map<DType, std::string> kShortNames{
      {DType::f32, "fp32"}, {DType::f16, "fp16"}, {DType::bf16, "bf16"}, {DType::f8e4m3, "fp8"}};
  std::string file = name + '.' + role + '.';
  for (const std::int64_t extent : tensor.shape()) file += std::to_string(extent) + '.';
  if (tensor.shape().empty()) file += '.';
  const auto type = kShortNames.find(tensor.type());
  file += type == kShortNames.end() ? std::string(to_string(tensor.type())) : type->second;
  const auto is_unsafe = [](char c) {
    return !std::isalnum(c & 0xff) && std::string_view("._-,").find(c) == std::string_view::npos;
  };
  std::ranges::replace_if(file, is_unsafe, '_');
  return file + ".raw";
}

}  // namespace

std::vector<Entry> debug_files(const Flags& flags, const Model& model) {
  std::vector<PortInfo> known = model.outputs();
  if (flags.load_engine.empty())
    for (const std::string& name : split_list(flags.debug_tensors)) known.push_back({name});
  std::vector<Entry> entries = split_entries("--saveDebugTensors", flags.debug_files, known);
  for (const Entry& entry : entries)
    if (std::ranges::count(known, entry.name, &PortInfo::name) == 0)
      throw Error("--saveDebugTensors names '" + entry.name +
                  "', which is not marked\n  help: name it in --markDebug when you build");
  return entries;
}

void write_raw_files(const Flags& flags, const Model& model, const NamedTensors& inputs,
                     const NamedTensors& outputs, const std::vector<std::filesystem::path>& read) {
  std::vector<Destination> files;
  std::vector<const Tensor*> contents;
  const auto add = [&](const std::string& subject, const std::string& file, const Tensor& tensor) {
    files.push_back({subject, file});
    contents.push_back(&tensor);
  };
  for (const auto& [name, file] : debug_files(flags, model))
    add("tensor " + name, file, outputs.at(name));
  if (flags.dump_raw_bindings)
    for (const auto& [role, tensors] : {std::pair{"input", &inputs}, {"output", &outputs}})
      for (const auto& [name, tensor] : *tensors)
        add(role + (" binding " + name), raw_file_name(name, role, tensor), tensor);

  check_destinations(files, read);
  for (std::size_t i = 0; i < files.size(); ++i) {
    log(Level::info, "Writing file for " + files[i].flag + " to " + files[i].file.string());
    const auto bytes = contents[i]->bytes();
    write_file(files[i].file, {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
}

}  // namespace qfuse::cli::trtexec
