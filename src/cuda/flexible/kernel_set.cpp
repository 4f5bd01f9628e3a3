#include "cuda/flexible/kernel_set.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <utility>

#include "core/interrupt.h"
#include "cuda/flexible/moved_channels.h"
#include "cuda/jit/epilogue_code.h"

namespace qfuse::cuda {

struct KernelSet::Kernel {
  std::shared_ptr<const Tactic> tactic;
  FlexibleSource source;
  std::int64_t shared_bytes;
  /// Some layers that it serves, by their ConstantKeys. What is packed for them stays loaded.
  std::map<std::optional<std::string>, plan::Layer> examples;
};

struct KernelSet::OnDevice {
  LoadedKernel kernel;
  std::map<std::optional<std::string>, LoadedConstants> constants;  ///< Of the examples.
};

KernelSet::KernelSet(Toolchain toolchain, std::span<const plan::Plan> samples,
                     FlexibleTactics& tactics)
    : toolchain_(std::move(toolchain)) {
  std::map<std::string, std::vector<const plan::Layer*>> versions;
  for (const plan::Plan& sample : samples)
    for (const plan::Layer& layer : sample.layers)
      versions[key_without_sizes(layer)].push_back(&layer);
  for (const auto& [key, layers] : versions)
    for (const auto& tactic : tactics.of(key)) add_kernels(key, tactic, layers);
  compile();
}

KernelSet::~KernelSet() = default;

void KernelSet::add_kernels(const std::string& key, const std::shared_ptr<const Tactic>& tactic,
                            std::span<const plan::Layer* const> layers) {
  struct Alike {
    std::vector<SizedSource> sources;
    std::int64_t shared_bytes = 0;
    std::map<std::optional<std::string>, plan::Layer> examples;
  };
  poll_interrupt();
  std::map<std::string, Alike> by_outline;
  for (const plan::Layer* layer : layers)
    if (const auto resized = resize(*tactic, *layer, toolchain_.target)) {
      SizedSource source(resized->source(*layer));
      Alike& alike = by_outline[source.outline];
      alike.sources.push_back(std::move(source));
      alike.shared_bytes = resized->grid(*layer, 1).shared_bytes;
      if (alike.examples.try_emplace(constant_keys_.of(*layer), *layer).second)
        constant_keys_.remember_weights(*layer);
    }

  for (const auto& [outline, alike] : by_outline) {
    // What only one sample has is most likely that of one size only.
    if (alike.sources.size() < 2) continue;
    // Sizes that are aligned as well as the built one keep its wide loads and stores.
    std::vector choices{alike.sources.front().factors, common_factors(alike.sources)};
    if (choices.front() == choices.back()) choices.pop_back();
    for (const std::vector<std::int64_t>& factors : choices)
      kernels_.emplace(
          key, std::make_unique<Kernel>(Kernel{tactic, FlexibleSource(alike.sources, factors),
                                               alike.shared_bytes, alike.examples}));
  }
}

/// Drops the kernels that need at compile time what differs among the samples, as a head size may.
/// The archive names those, because a machine without NVRTC could not find them out.
void KernelSet::compile() {
  Cache& cache = *toolchain_.cache;
  const auto drop_if = [&](const auto& has_failed) {
    std::erase_if(kernels_, [&](const auto& entry) {
      const Kernel& kernel = *entry.second;
      const std::string key =
          cubin_key(kernel.source.text(kernel.tactic->family()), toolchain_.target);
      const std::string mark = Cache::key(key, "failure");
      if (has_failed(key, mark)) failures_[mark] = "not flexible";
      return failures_.contains(mark);
    });
  };
  drop_if([&](const auto&, const auto& mark) { return cache.find(mark).has_value(); });
  const auto pin = cache.pin();
  const std::vector<std::string> sources = texts();
  const Compilation::Messages messages =
      Compilation(sources, toolchain_.target, cache).await(sources.size(), toolchain_.progress);
  drop_if([&](const auto& key, const auto&) { return messages.contains(key); });
}

std::vector<std::string> KernelSet::texts() const {
  std::vector<std::string> all;
  for (const auto& [key, kernel] : kernels_)
    all.push_back(kernel->source.text(kernel->tactic->family()));
  return all;
}

std::optional<KernelSet::Launch> KernelSet::find(const plan::Layer& layer) const {
  if (std::optional<Launch> launch = find_unmoved(layer)) return launch;
  for (plan::Layer& form : with_moved_channels(layer))
    if (std::optional<Launch> launch = find_unmoved(form)) {
      launch->tactic = in_form(launch->tactic, std::move(form));
      return launch;
    }
  return std::nullopt;
}

std::optional<KernelSet::Launch> KernelSet::find_unmoved(const plan::Layer& layer) const {
  const auto [first, end] = kernels_.equal_range(key_without_sizes(layer));
  for (auto entry = first; entry != end; ++entry) {
    const Kernel& kernel = *entry->second;
    auto tactic = resize(*kernel.tactic, layer, toolchain_.target);
    if (!tactic || tactic->grid(layer, 1).shared_bytes != kernel.shared_bytes) continue;
    if (auto sizes = kernel.source.launch_sizes(SizedSource(tactic->source(layer))))
      return Launch{&kernel, std::move(tactic), *std::move(sizes), scalars_of(layer),
                    constant_keys_.of(layer)};
  }
  return std::nullopt;
}

std::vector<std::optional<KernelSet::Launch>> KernelSet::find(
    std::span<const plan::Layer> layers) const {
  constexpr std::size_t kLayersOfAThread = 20;
  constexpr std::size_t kMostThreads = 4;
  std::vector<std::optional<Launch>> launches(layers.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < layers.size(); i = next++) launches[i] = find(layers[i]);
  };
  std::vector<std::future<void>> helpers;
  if (std::ranges::none_of(layers, &plan::Layer::as<plan::Custom>))
    while (helpers.size() + 1 < std::min(layers.size() / kLayersOfAThread + 1, kMostThreads))
      helpers.push_back(std::async(work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return launches;
}

void KernelSet::load(const Device& device) const {
  const std::scoped_lock lock(loading_);
  if (on_device_) return;
  const std::vector<std::string> sources = texts();
  const std::vector<std::string> cubins =
      compile_all(sources, toolchain_.target_on(device), *toolchain_.cache, nullptr);
  auto loaded = std::make_unique<std::map<const Kernel*, OnDevice>>();
  std::map<std::string_view, LoadedKernel> by_source;
  for (std::size_t i = 0; const auto& [key, kernel] : kernels_) {
    poll_interrupt();
    std::map<std::optional<std::string>, LoadedConstants> constants;
    for (const auto& [constants_key, layer] : kernel->examples) {
      const auto tactic = resize(*kernel->tactic, layer, toolchain_.target);
      by_source.try_emplace(sources[i], device, layer, *tactic, cubins[i]);
      constants[constants_key] = toolchain_.constants->load(device, layer, tactic->pack(layer));
    }
    loaded->emplace(kernel.get(), OnDevice{by_source.at(sources[i++]), std::move(constants)});
  }
  on_device_ = std::move(loaded);
}

LoadedLayer KernelSet::load(const Device& device, const plan::Layer& layer,
                            const Launch& launch) const {
  load(device);
  const OnDevice& loaded = on_device_->at(launch.kernel);
  const std::optional<std::string>& key = launch.key_of_constants;
  const auto known = key ? loaded.constants.find(key) : loaded.constants.end();
  return {layer,
          launch.tactic,
          loaded.kernel,
          known != loaded.constants.end()
              ? known->second
              : toolchain_.constants->load(device, layer, launch.tactic->pack(layer),
                                           ConstantPool::Owner::flexible_size),
          launch.scalars,
          launch.sizes};
}

plan::KernelArchive KernelSet::archive() const {
  const std::vector<std::string> sources = texts();
  const std::vector<std::string> cubins =
      compile_all(sources, toolchain_.target, *toolchain_.cache, toolchain_.progress);
  plan::KernelArchive archive = failures_;
  for (std::size_t i = 0; i < sources.size(); ++i)
    archive[cubin_key(sources[i], toolchain_.target)] = cubins[i];
  return archive;
}

}  // namespace qfuse::cuda
