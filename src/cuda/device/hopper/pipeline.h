#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "cuda/device/hopper/schedule.h"

// The host side of pipeline.cuh.

namespace qfuse::cuda {

/// The part of a Config that pipeline.cuh and the tiling read.
void add_pipeline_constants(KernelSource& source, const Schedule& schedule, const Tiling& tiling);

class PipelineTactic : public Tactic {
 public:
  PipelineTactic(std::string_view family, std::string settings, double estimate_us,
                 const Target& target, const Schedule& schedule,
                 std::shared_ptr<const Tiling> tiling);

  bool can_run_backwards(const plan::Layer& layer) const override;
  std::string source(const plan::Layer& layer) const override;
  Constants pack(const plan::Layer& layer) const override;
  Grid grid(const plan::Layer& layer, std::int64_t samples) const override;
  std::optional<InputMap> input_map(const plan::Layer& layer, std::int64_t samples) const override;

 protected:
  const Schedule& schedule() const { return schedule_; }
  const Tiling& tiling() const { return *tiling_; }

  /// With the struct Product, for the first product of the layer.
  KernelSource constants(const plan::Layer& layer) const;

  /// Tactic::resized(), for a tactic in which only the tiling follows the sizes.
  template <class Own>
  static std::shared_ptr<const Tactic> retiled(const Own& own, const plan::Layer& layer) {
    const auto copy = std::make_shared<Own>(own);
    return copy->PipelineTactic::retile(layer) ? copy : nullptr;
  }

 private:
  bool retile(const plan::Layer& layer);

  Target target_;
  Schedule schedule_;
  std::shared_ptr<const Tiling> tiling_;
};

bool pipeline_takes(const plan::Layer& layer, const Target& target);

/// Whether the tensor cores can multiply the layer and the copy engine can load its input.
Verdict pipeline_applies(const plan::Layer& layer, const Target& target);

/// Every sensible schedule of every tiling.
Tactics pipeline_tactics(std::string_view family, Tilings tilings, const plan::Layer& layer,
                         const Target& target);

}  // namespace qfuse::cuda
