#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "qfuse/tensor.h"

namespace qfuse::plan {

/// The fusions that can be disabled, by the names that users give them.
namespace fusion {
constexpr std::string_view kBatchNorm = "fuse_batch_norm";
constexpr std::string_view kAdd = "fuse_add";
constexpr std::string_view kActivation = "fuse_activation";
constexpr std::string_view kQuantize = "fuse_quantize";
constexpr std::string_view kInputConversion = "fuse_input_conversion";
constexpr std::string_view kMaxPool = "fuse_max_pool";
constexpr std::string_view kSeparable = "fuse_separable";
constexpr std::string_view kInvertedResidual = "fuse_inverted_residual";
constexpr std::string_view kExcitation = "fuse_excitation";
constexpr std::string_view kPyramid = "fuse_pyramid";
constexpr std::string_view kParallel = "fuse_parallel";
constexpr std::string_view kStatistics = "fuse_statistics";
constexpr std::string_view kChain = "fuse_chain";
constexpr std::string_view kWideChain = "fuse_wide_chain";
constexpr std::string_view kShortcut = "fuse_shortcut";
constexpr std::string_view kPoolSums = "fuse_pool_sums";
constexpr std::string_view kPrologue = "fuse_prologue";
constexpr std::string_view kTokens = "fuse_tokens";
constexpr std::string_view kBoxDecode = "fuse_box_decode";
constexpr std::string_view kBranches = "overlap_branches";

inline constexpr std::array kAll{kBatchNorm,        kAdd,      kActivation, kQuantize,
                                 kInputConversion,  kMaxPool,  kSeparable,  kExcitation,
                                 kPyramid,          kParallel, kStatistics, kChain,
                                 kPoolSums,         kPrologue, kTokens,     kBoxDecode,
                                 kInvertedResidual, kBranches, kWideChain,  kShortcut};
}  // namespace fusion

class WeightCache;

struct Options {
  /// Stores and multiplies float32 tensors as halves. The model's ports keep their types.
  bool fp16 = false;
  bool bf16 = false;  ///< Likewise. At most one of the two is set.
  bool tf32 = true;
  /// The builder has put Casts to FP16 into the graph, for layer precisions or formats.
  bool has_added_halves = false;
  /// Names that are not in fusion::kAll are ignored.
  std::vector<std::string> disabled;

  /// By name, outputs whose last axis is padded to this length. No layer writes the padding.
  std::map<std::string, std::int64_t> output_pitches;

  /// What graph::treats_samples_alike() says of the model, if the caller has asked it already.
  std::optional<bool> treats_samples_alike;

  WeightCache* weight_cache = nullptr;  ///< If there is one.

  /// What layers store and multiply the graph's `type` as.
  DType working_type(DType type) const {
    if (type != DType::f32) return type;
    return fp16 ? DType::f16 : bf16 ? DType::bf16 : type;
  }

  bool allows(std::string_view fusion) const {
    return std::ranges::find(disabled, fusion) == disabled.end();
  }
};

}  // namespace qfuse::plan
