#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "cuda/device/hopper/schedule.h"

namespace qfuse::cuda {

/// The host side of links.cuh: the stages of a chain that multiply what is in registers.
class Links {
 public:
  struct Settings {
    /// 1 after a pipeline or a prologue; 0 if the layer's input is loaded into registers.
    std::size_t first = 0;
    /// Adjacent channels that a thread then has, of that head or input.
    std::int64_t first_run = 0;
    std::int64_t widest = 64;  ///< Filters of one product.
    std::int64_t ahead = 1;    ///< Tiles of filters whose operands are loaded early.
    /// Blocks that take the same pixels, each with an equal share of every link's filters.
    std::int64_t slices = 1;
  };

  Links(const plan::Layer& chain, const Target& target, const Settings& settings);

  /// Whether each slice gets whole tiles of filters, and needs no other slice's results.
  static bool can_slice(const plan::Layer& chain, const Settings& settings);

  std::string name() const;
  std::int64_t slices() const { return settings_.slices; }
  const AddedCost& cost() const { return cost_; }
  std::int64_t registers() const { return registers_; }
  /// Those that the first operands hold while the head is summed.
  std::int64_t early_registers() const { return early_registers_; }

  /// The links' constants follow `head_bytes` of the head's weights.
  void describe(const plan::Layer& chain, std::int64_t head_bytes, KernelSource& source) const;
  /// Adds to the constants of the head, if there is one.
  Constants pack(const plan::Layer& chain, Constants head) const;

 private:
  /// Words in which a thread keeps a pixel of some tensor.
  struct Kept {
    std::int64_t first = -1;
    std::int64_t words = 0;  ///< Even, as a product takes two.
    std::int64_t run_bytes = 0;
  };

  struct Link {
    std::size_t part = 0;
    Kept source;
    Reduction reduction;
    std::int64_t tiles = 0;  ///< Of one slice, as are the places below.
    std::int64_t run = 0;
    std::int64_t weights_at = 0;
    std::int64_t tables_at = 0;
    std::int64_t corrections_at = 0;
    std::int64_t end = 0;
  };

  Kept keep(const plan::View& view, std::int64_t run);
  void keep_outputs(const plan::Layer& chain, const plan::Stage& part, std::int64_t run);
  void add_link(const plan::Layer& chain, std::size_t part, const Kept& source,
                const Target& target);

  Settings settings_;
  bool on_wgmma_;
  std::vector<Kept> outputs_;  ///< For the outputs of each stage in turn.
  std::vector<Link> links_;
  std::int64_t kept_words_ = 0;
  AddedCost cost_;
  std::int64_t registers_ = 0;
  std::int64_t early_registers_ = 0;
};

}  // namespace qfuse::cuda
