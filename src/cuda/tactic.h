#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/format.h"
#include "cuda/target.h"
#include "plan/ir/layer.h"

// A kernel family says whether it applies to a layer, which tactics are worth timing, and what a
// tactic needs in order to run. None of it takes a GPU.

namespace qfuse::cuda {

struct Verdict {
  std::string refusal;  ///< Empty if the family applies.
  std::string remedy;   ///< What the user can change, if anything.

  static Verdict yes() { return {}; }

  template <class... Args>
  static Verdict no(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
    return {formatted(pattern, arguments...)};
  }

  Verdict unless(std::string change) const { return {refusal, std::move(change)}; }

  explicit operator bool() const { return refusal.empty(); }
};

struct Grid {
  static constexpr std::int64_t kMostFilterTiles = 65535;  ///< CUDA's limit.

  std::int64_t blocks = 1;
  std::int64_t filter_tiles = 1;  ///< The grid's second dimension.
  std::int64_t threads = 1;
  std::int64_t shared_bytes = 0;
  std::int64_t cluster = 1;         ///< Blocks in a cluster, along the first dimension.
  std::int64_t filter_cluster = 1;  ///< And along the second.
};

/// How the copy engine sees the layer's input. Axes run from the innermost, the channels.
struct InputMap {
  std::vector<std::int64_t> extents;
  std::vector<std::int64_t> byte_strides;  ///< Of every axis but the first.
  /// What one copy brings: a box, or with `walk`, channels and pixels. Its rows are swizzled.
  std::vector<std::int64_t> box;

  /// An im2col copy visits lower, lower + step and so on, below extent + upper, on each spatial
  /// axis.
  struct Walk {
    std::int64_t lower;
    std::int64_t upper;
    std::int64_t step;
  };
  std::vector<Walk> walk;
};

/// A layer's constants in the order that a tactic reads them.
struct Constants {
  Tensor weights;
  std::vector<float> tables;
  std::vector<std::int32_t> corrections;
};

/// One way to run a layer. It serves every layer with the same describe_shape(), at any batch size.
class Tactic {
 public:
  Tactic(std::string_view family, std::string settings, double estimate_us)
      : family_(family), settings_(std::move(settings)), estimate_us_(estimate_us) {}
  virtual ~Tactic() = default;

  /// Also the name of the kernel's entry point, its folder and its .cuh file.
  std::string_view family() const { return family_; }

  /// Unique among a layer's tactics.
  std::string name() const { return formatted("{} {}", family_, settings_); }

  /// Whether it multiplies in another way than its family's other tactics, such as on other cores.
  /// The cost model compares such tactics less well.
  virtual bool is_variant() const { return false; }

  /// Whether it goes through its pixels in order, and can also do so from the last to the first.
  virtual bool can_run_backwards(const plan::Layer&) const { return false; }

  /// The cost model's time, at the batch size that the layer was planned for.
  double estimate_us() const { return estimate_us_; }

  virtual std::string source(const plan::Layer& layer) const = 0;
  virtual Constants pack(const plan::Layer& layer) const = 0;
  virtual Grid grid(const plan::Layer& layer, std::int64_t samples) const = 0;
  virtual std::optional<InputMap> input_map(const plan::Layer&, std::int64_t /*samples*/) const {
    return std::nullopt;
  }
  /// The same for the first operand. The kernel gets it after its Arguments.
  virtual std::optional<InputMap> operand_map(const plan::Layer&, std::int64_t /*samples*/) const {
    return std::nullopt;
  }

  /// Whether it gives its family a rearranged layer, and so asks by itself whether that applies.
  virtual bool rearranges_layer() const { return false; }

  /// The same settings for a layer that differs only in its sizes, and to which the family applies.
  /// Its source should differ only in KernelSource::size() and factor(). Null if they do not suit
  /// that layer, or if the tactic is not flexible at all.
  virtual std::shared_ptr<const Tactic> resized(const plan::Layer&, const Target&) const {
    return nullptr;
  }

 private:
  std::string_view family_;
  std::string settings_;
  double estimate_us_;
};

using Tactics = std::vector<std::shared_ptr<const Tactic>>;

struct Family {
  std::string_view name;
  /// Whether it has kernels for such stages at all. If not, nobody needs to hear why.
  bool (*takes)(const plan::Layer&, const Target&);
  /// Called only for a layer that the family takes.
  Verdict (*applies)(const plan::Layer&, const Target&);
  /// Called only where the family applies.
  Tactics (*tactics)(const plan::Layer&, const Target&);
};

/// Family::takes, for one stage of this operation.
template <class Operation>
bool takes_only(const plan::Layer& layer, const Target& /*target*/) {
  return layer.as<Operation>() != nullptr;
}

}  // namespace qfuse::cuda
