// What ONNX Runtime calls: the library's entry points, the factory, and a session's provider.

#include <memory>
#include <set>

#include "fused_node.h"
#include "partition.h"
#include "qfuse/version.h"
#include "status.h"

namespace qfuse::ort {
namespace {

constexpr const char* kName = "QfuseExecutionProvider";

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
  Provider(const OrtSessionOptions& session, const OrtLogger* logger)
      : OrtEp{.ort_version_supported = kApiVersion}, settings_(read_settings(session)) {
    settings_.options.on_message = logging_to(logger);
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
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** nodes, std::size_t count) noexcept {
      for (OrtNodeComputeInfo* node : std::span(nodes, count)) delete static_cast<FusedNode*>(node);
    };
  }

 private:
  void claim(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* info) const {
    // A branch or a body goes with its node.
    if (graph.GetParentNode()) return;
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
                                                  Ort::ConstNode(*nodes++), settings_.options));
    for (auto& node : fused) *results++ = node.release();
  }

  Settings settings_;
};

/// Its tensors are in host memory, so to ONNX Runtime it is a provider of the CPU.
OrtStatus* list_devices(OrtEpFactory* factory, const OrtHardwareDevice* const* hardware,
                        std::size_t hardware_count, OrtEpDevice** devices, std::size_t room,
                        std::size_t* count) noexcept {
  *count = 0;
  for (const OrtHardwareDevice* device : std::span(hardware, hardware_count)) {
    if (room == 0 || Ort::ConstHardwareDevice(device).Type() != OrtHardwareDeviceType_CPU) continue;
    *count = 1;
    return Ort::GetEpApi().CreateEpDevice(factory, device, nullptr, nullptr, devices);
  }
  return nullptr;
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
                        const OrtKeyValuePairs* const*, std::size_t,
                        const OrtSessionOptions* session, const OrtLogger* logger,
                        OrtEp** provider) noexcept {
    return status_of([&] { *provider = new Provider(*session, logger); });
  };
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
    delete static_cast<Provider*>(provider);
  };
  factory.CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** none) noexcept {
    *none = nullptr;
    return OrtStatusPtr{};
  };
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
  static OrtEpFactory factory = qfuse::ort::make_factory();
  factories[0] = &factory;
  *count = 1;
  return nullptr;
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory*) { return nullptr; }
