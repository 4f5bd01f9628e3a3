// What ONNX Runtime calls: the library's entry points, the factory, and a session's provider.

#include <algorithm>
#include <memory>
#include <set>

#include "fused_node.h"
#include "gpu_memory.h"
#include "partition.h"
#include "qfuse/error.h"
#include "qfuse/version.h"
#include "status.h"

namespace qfuse::ort {
namespace {

constexpr const char* kName = "QfuseExecutionProvider";

/// The 23 of 1.23.0.
int minor_release = 0;

/// Release 1.23 names no parent.
bool is_subgraph(const Ort::ConstGraph& graph) {
  return graph.GetParentNode() || graph.GetInputs().empty() ||
         std::ranges::any_of(graph.GetNodes(), [](const auto& node) {
           return std::ranges::any_of(operands_of(node), &Ort::ConstValueInfo::IsFromOuterScope);
         });
}

/// ONNX Runtime asks about a graph several times, but each message is logged once.
auto logging_to(const OrtLogger* logger) {
  return [logger, mutex = std::make_shared<std::mutex>(),
          said = std::make_shared<std::set<std::string>>()](Severity severity,
                                                            std::string_view message) {
    const std::lock_guard lock(*mutex);
    const auto [text, is_new] = said->emplace(message);
    const auto level =
        severity == Severity::warning ? ORT_LOGGING_LEVEL_WARNING : ORT_LOGGING_LEVEL_INFO;
    if (is_new) Ort::Logger(logger).LogMessage(level, "qfuse", 0, kName, text->c_str());
  };
}

class Provider : public OrtEp {
 public:
  Provider(const OrtSessionOptions& session, const char* device, const OrtLogger* logger)
      : OrtEp{.ort_version_supported = kApiVersion}, settings_(read_settings(session, device)) {
    settings_.options.on_message = logging_to(logger);
    settings_.takes_subgraphs = minor_release >= 28;
    GetName = [](const OrtEp*) noexcept { return kName; };
    GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* info) noexcept {
      return status_of([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), info); });
    };
    Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** nodes, std::size_t count,
                 OrtNodeComputeInfo** results, OrtNode**) noexcept {
      return status_of([&] {
        static_cast<Provider*>(self)->compile({graphs, count}, nodes, results);
      });
    };
    // ONNX Runtime's own copies of the inputs know nothing of the user's stream.
    OnRunStart = [](OrtEp* self, const OrtRunOptions*) noexcept {
      const Settings& settings = static_cast<Provider*>(self)->settings_;
      return status_of([&] {
        if (settings.stream != nullptr) gpu_at(*settings.gpu).wait(settings.stream);
      });
    };
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** nodes, std::size_t count) noexcept {
      for (OrtNodeComputeInfo* node : std::span(nodes, count)) delete static_cast<FusedNode*>(node);
    };
  }

 private:
  void claim(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* info) const {
    // A branch or a body goes with its node.
    if (is_subgraph(graph)) return;
    const OrtNodeFusionOptions fusion{.ort_version_supported = kApiVersion,
                                      .drop_constant_initializers = true};
    for (const Part& part : partition(graph, settings_)) {
      const std::vector<const OrtNode*> nodes(part.begin(), part.end());
      Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(info, nodes.data(),
                                                                          nodes.size(), &fusion));
    }
  }

  void compile(std::span<const OrtGraph*> graphs, const OrtNode** nodes,
               OrtNodeComputeInfo** results) const {
    std::vector<std::unique_ptr<FusedNode>> fused;
    for (const OrtGraph* graph : graphs)
      fused.push_back(std::make_unique<FusedNode>(model_of(Ort::ConstGraph(graph)),
                                                  Ort::ConstNode(*nodes++), settings_));
    for (auto& node : fused) *results++ = node.release();
  }

  Settings settings_;
};

/// One for each GPU, and last one whose tensors are in host memory. All name the CPU as their
/// hardware, since ONNX Runtime finds no GPU in most containers.
OrtStatus* list_devices(OrtEpFactory* factory, const OrtHardwareDevice* const* hardware,
                        std::size_t hardware_count, OrtEpDevice** devices, std::size_t room,
                        std::size_t* count) noexcept {
  *count = 0;
  const std::span all(hardware, hardware_count);
  const auto cpu = std::ranges::find(all, OrtHardwareDeviceType_CPU, [](const auto* device) {
    return Ort::ConstHardwareDevice(device).Type();
  });
  if (cpu == all.end() || room == 0) return nullptr;
  return status_of([&] {
    const auto add = [&](const std::string& name) {
      Ort::KeyValuePairs metadata;
      metadata.Add("device", name.c_str());
      Ort::ThrowOnError(
          Ort::GetEpApi().CreateEpDevice(factory, *cpu, metadata, nullptr, &devices[*count]));
      return devices[(*count)++];
    };
    for (int index = 0; index < Gpu::count() && *count + 1 < room; ++index)
      Ort::ThrowOnError(Ort::GetEpApi().EpDevice_AddAllocatorInfo(
          add("cuda:" + std::to_string(index)), memory_of_gpu(index)));
    add("cpu");
  });
}

OrtEpFactory make_factory() {
  OrtEpFactory factory{.ort_version_supported = kApiVersion};
  factory.GetName = [](const OrtEpFactory*) noexcept { return kName; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "qfuse"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept -> std::uint32_t { return 0; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept {
    static const std::string text(version());
    return text.c_str();
  };
  factory.GetSupportedDevices = list_devices;
  factory.CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*,
                        const OrtKeyValuePairs* const* metadata, std::size_t devices,
                        const OrtSessionOptions* session, const OrtLogger* logger,
                        OrtEp** provider) noexcept {
    return status_of([&] {
      if (devices != 1) throw Error("a session takes only one of qfuse's devices");
      *provider = new Provider(*session, Ort::GetApi().GetKeyValue(*metadata, "device"), logger);
    });
  };
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
    delete static_cast<Provider*>(provider);
  };
  offer_gpu_memory(factory);
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return factory;
}

}  // namespace
}  // namespace qfuse::ort

extern "C" OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*,
                                        OrtEpFactory** factories, std::size_t room,
                                        std::size_t* count) {
  const OrtApi* api = base->GetApi(qfuse::ort::kApiVersion);
  if (api == nullptr || room == 0)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "qfuse needs ONNX Runtime 1.23 or later");
  Ort::InitApi(api);
  qfuse::ort::minor_release = std::stoi(std::string(base->GetVersionString()).substr(2));
  static OrtEpFactory factory = qfuse::ort::make_factory();
  factories[0] = &factory;
  *count = 1;
  return nullptr;
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory*) { return nullptr; }
