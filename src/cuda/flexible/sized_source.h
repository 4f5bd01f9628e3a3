#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace qfuse::cuda {

/// A kernel's source, with the numbers of KernelSource::size() and factor() taken out.
struct SizedSource {
  explicit SizedSource(std::string_view source);

  std::string outline;  ///< The text that is left, with its marks.
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> factors;
};

/// One source in place of many with the same outline. The sizes in which they differ come from the
/// launch, and those that are equal to each other in all of them come as one.
class FlexibleSource {
 public:
  /// `factors` may be any divisors of a sample's, or else it does not serve that sample.
  FlexibleSource(std::span<const SizedSource> samples, std::vector<std::int64_t> factors);

  std::string text(std::string_view family) const;

  /// With which it computes what the source `wanted` does, if there are such.
  std::optional<std::vector<std::int64_t>> launch_sizes(const SizedSource& wanted) const;

 private:
  static constexpr int kFixed = -1;

  SizedSource first_;       ///< With the factors of this source.
  std::vector<int> slots_;  ///< For each size, its place among the launch's.
  int slot_count_ = 0;
};

/// The largest that all samples have.
std::vector<std::int64_t> common_factors(std::span<const SizedSource> samples);

}  // namespace qfuse::cuda
