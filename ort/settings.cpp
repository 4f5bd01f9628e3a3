#include "settings.h"

#include <charconv>
#include <sstream>
#include <string_view>

#include "qfuse/error.h"

namespace qfuse::ort {
namespace {

[[noreturn]] void refuse(const std::string& name, const std::string& text, const char* expected) {
  throw Error("qfuse's option '" + name + "' is '" + text + "'; expected " + expected);
}

std::optional<std::int64_t> count_in(std::string_view text) {
  std::int64_t count = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 0) return std::nullopt;
  return count;
}

std::int64_t read_count(const std::string& name, const std::string& text) {
  if (const auto count = count_in(text)) return *count;
  refuse(name, text, "a whole number");
}

bool read_switch(const std::string& name, const std::string& text) {
  if (text == "1" || text == "True" || text == "true") return true;
  if (text == "0" || text == "False" || text == "false") return false;
  refuse(name, text, "0 or 1");
}

Device read_device(const std::string& text) {
  if (text == "cpu") return Device::cpu();
  if (text == "cuda") return current_cuda_device();
  if (text.starts_with("cuda:"))
    if (const auto index = count_in(text.substr(5)); index && *index < 10'000)
      return Device::cuda(static_cast<int>(*index));
  refuse("device", text, "cpu, cuda or cuda:N");
}

void set(Settings& settings, const std::string& name, const std::string& text) {
  using Switch = std::optional<bool> Options::*;
  static const std::map<std::string, Switch> kSwitches{{"fp16", &Options::fp16},
                                                       {"bf16", &Options::bf16},
                                                       {"tf32", &Options::tf32},
                                                       {"tensor_cores", &Options::tensor_cores},
                                                       {"tune", &Options::tune}};
  Options& options = settings.options;
  if (kSwitches.contains(name)) {
    options.*kSwitches.at(name) = read_switch(name, text);
  } else if (name == "device") {
    options.device = read_device(text);
  } else if (name == "effort") {
    options.effort = parse_effort(text);
  } else if (name == "cache_dir") {
    options.cache_folder = text;
  } else if (name == "timing_cache") {
    options.timing_cache = text;
  } else if (name == "max_dynamic_size") {
    options.max_dynamic_size = read_count(name, text);
  } else if (name == "max_iterations") {
    options.max_iterations = read_count(name, text);
  } else if (name == "user_compute_stream") {
    settings.stream = reinterpret_cast<void*>(read_count(name, text));
  } else if (name == "exclude") {
    std::istringstream list(text);
    for (std::string entry; std::getline(list, entry, ',');)
      if (!entry.empty()) settings.excluded.insert(entry);
  } else {
    throw Error(
        "qfuse has no option '" + name +
        "'; expected one of: device, fp16, bf16, tf32, tensor_cores, tune, effort, cache_dir, "
        "timing_cache, max_dynamic_size, max_iterations, user_compute_stream, exclude");
  }
}

}  // namespace

Settings read_settings(const OrtSessionOptions& session, const std::string& device) {
  // ONNX Runtime keeps a provider's options among the session's.
  constexpr std::string_view kPrefix = "ep.qfuseexecutionprovider.";
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(&session, &entries));
  Settings settings;
  for (const auto& [key, text] : Ort::KeyValuePairs(entries).GetKeyValuePairs())
    if (key.starts_with(kPrefix)) set(settings, key.substr(kPrefix.size()), text);

  if (const Device memory = read_device(device); memory != Device::cpu()) {
    if (settings.options.device.value_or(memory) != memory)
      throw Error("qfuse's option 'device' differs from the provider's device " + device);
    settings.options.device = memory;
    settings.gpu = memory.index;
  } else if (settings.stream != nullptr) {
    throw Error("qfuse's option 'user_compute_stream' needs a GPU as the provider's device");
  }
  return settings;
}

}  // namespace qfuse::ort
