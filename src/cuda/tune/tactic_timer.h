#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cuda/tune/stopwatch.h"
#include "cuda/tune/tactic_verifier.h"

namespace qfuse::cuda {

struct TimedTactic {
  std::shared_ptr<const Tactic> tactic;
  double microseconds = 0;
};

/// Finds the fastest of some tactics for one layer that is also right.
class TacticTimer {
 public:
  /// `toolchain` and `layer` must outlive this.
  TacticTimer(const Toolchain& toolchain, const plan::Layer& layer, Tactics tactics);

  /// What must have been through a Compilation before run().
  std::vector<std::string> sources() const;

  /// The tactics from the winner on, or if none is left, the plain one if there is any. A tactic
  /// that has a message of the compiler, or that the verifier faults, is dropped with a warning.
  /// With QFUSE_STRICT set, that is an Error. One that the driver refuses to launch is just
  /// dropped.
  std::vector<TimedTactic> run(const Device& device, Stopwatch& stopwatch,
                               const std::map<std::string, std::string>& compiler_messages) const;

  /// Whether the verifier passes a kernel of the layer. A fault is reported as in run().
  bool admits(const Device& device, const LoadedLayer& loaded, Scratch& scratch) const;

 private:
  LoadedLayer load(const Device& device, const std::shared_ptr<const Tactic>& tactic) const;
  std::string key_of(const Tactic& tactic) const;
  void report(const Tactic& tactic, std::string_view fault) const;

  const Toolchain& toolchain_;
  const plan::Layer& layer_;
  Tactics tactics_;
  TacticVerifier verifier_;
};

}  // namespace qfuse::cuda
