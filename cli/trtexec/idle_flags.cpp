#include "trtexec/idle_flags.h"

#include <algorithm>
#include <array>
#include <string>

namespace qfuse::cli::trtexec {
namespace {

struct IdleFlags {
  std::string_view names;  ///< Each between spaces.
  std::string_view reason;
};

constexpr std::array kIdleFlags{
    IdleFlags{" fp32 ", "float32 is the default"},
    IdleFlags{" int4 ", "qfuse has no 4-bit kernels"},
    IdleFlags{" explicitBatch batch maxBatch profile useProfile ",
              "the model and --shapes give the batch size"},
    IdleFlags{" minShapesCalib optShapesCalib maxShapesCalib calibProfile ",
              "qfuse quantize calibrates"},
    IdleFlags{" directIO ", "inputs and outputs are always bound in their own formats"},
    IdleFlags{" layerOutputTypes strictTypes ", "a layer stores the type that its readers take"},
    IdleFlags{" workspace memPoolSize tempdir tempfileControls allocationStrategy ",
              "qfuse needs no workspace beyond the activations"},
    IdleFlags{" allowGPUFallback useDLACore layerDeviceTypes buildDLAStandalone ",
              "qfuse does not use a DLA"},
    IdleFlags{" tacticSources heuristic maxTactics avgTiming minTiming preview "
              "tilingOptimizationLevel l2LimitForTiling errorOnTimingCacheMiss ",
              "qfuse's tuner chooses among its own kernels"},
    IdleFlags{" noBuilderCache noCompilationCache ",
              "set QFUSE_CACHE_DIR to an empty folder for a cold build"},
    IdleFlags{" sparsity ", "qfuse has no sparse kernels"},
    IdleFlags{" maxAuxStreams ", "a context runs on one stream"},
    IdleFlags{" versionCompatible vc hardwareCompatibilityLevel runtimePlatform excludeLeanRuntime "
              "useRuntime leanDLLPath ",
              "an engine file opens on any GPU and in any later release"},
    IdleFlags{" plugins staticPlugins dynamicPlugins setPluginsToSerialize ignoreParsedPluginLibs "
              "pluginInstanceNorm ",
              "qfuse loads no TensorRT plugins; see --operators of its other commands"},
    IdleFlags{" refit dumpRefit stripWeights stripAllWeights weightless allowWeightStreaming "
              "weightStreamingBudget ",
              "an engine holds all its weights, and qfuse refit gives any engine new ones"},
    IdleFlags{" noCudaGraph ", "a run is one CUDA graph"},
    IdleFlags{" noSpinWait ", "the driver chooses how the host waits"},
    IdleFlags{" threads exposeDMA sleepTime idleTime useManagedMemory persistentCacheRatio ",
              "one thread queues runs back to back, and their copies overlap"},
    IdleFlags{" safe restricted consistency ", "qfuse has no safety-certified runtime"},
    IdleFlags{" asyncFileReader ", "an engine file is read in one piece"},
    IdleFlags{" monitorMemory dumpOptimizationProfile ", "--verbose shows the shapes and memory"},
};

}  // namespace

std::optional<std::string_view> why_idle(std::string_view name) {
  if (name.find(' ') != std::string_view::npos) return std::nullopt;
  const std::string word = ' ' + std::string(name) + ' ';
  const auto* found = std::ranges::find_if(kIdleFlags, [&](const IdleFlags& flags) {
    return flags.names.find(word) != std::string_view::npos;
  });
  return found == kIdleFlags.end() ? std::nullopt : std::optional(found->reason);
}

}  // namespace qfuse::cli::trtexec
