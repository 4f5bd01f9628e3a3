#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plan/ir/layer.h"

namespace qfuse::cuda {

/// These comments stand before the numbers that KernelSource::size() and factor() describe.
constexpr std::string_view kSizeMark = "/*size*/";
constexpr std::string_view kFactorMark = "/*factor*/";

/// The text that specialises a family's .cuh file: named constants and the epilogues. Only numbers
/// come from the model, never names; the batch size and the pointers are run-time arguments.
class KernelSource {
 public:
  /// Starts with the views that the launch reads and stores, and an Epilogue<i> for each stage.
  explicit KernelSource(const plan::Layer& layer);

  KernelSource& integer(std::string_view name, std::int64_t value);
  KernelSource& integers(std::string_view name, std::span<const std::int64_t> values);
  KernelSource& flag(std::string_view name, bool value);
  KernelSource& real(std::string_view name, float value);
  KernelSource& type(std::string_view name, DType value);
  KernelSource& spatial(std::string_view name, const plan::Spatial& value);

  /// For numbers that follow the model's input size, as those of views and windows do. A flexible
  /// kernel may take them from its launch: see device/common/sizes.cuh.
  KernelSource& size(std::string_view name, std::int64_t value);
  KernelSource& sizes(std::string_view name, const plan::Spatial& value);
  KernelSource& offsets(std::string_view name, std::span<const std::int64_t> values);
  /// A number that is known to divide something, so that any of its own divisors is right too.
  KernelSource& factor(std::string_view name, std::int64_t value);

  KernelSource& view(std::string_view name, const plan::View& value);
  KernelSource& window(std::string_view name, const plan::Window& value);
  KernelSource& function(std::string_view definition);

  /// For a kernel that calls Arguments::copy_lookups().
  KernelSource& lookups_in_shared_memory(const plan::Layer& layer);

  /// What is defined between these two becomes static members of a struct, such as "struct
  /// Product": the configuration that the shared device code takes as a template argument.
  KernelSource& begin(std::string_view declaration);
  KernelSource& end();

  /// A file that comes between the constants and the family's own.
  KernelSource& header(std::string_view path);

  const std::string& constants() const { return text_; }

  /// The whole source, ending in the family's kernel.
  std::string include(std::string_view family) const;

 private:
  KernelSource& define(std::string_view type, std::string_view name, std::string_view value);
  void define_epilogues(const plan::Layer& layer);

  std::string text_;
  std::string headers_;
  bool is_in_struct_ = false;
};

/// All of a layer that its tactics and their times depend on: not its names or its constants'
/// values.
std::string describe_shape(const plan::Layer& layer);

/// The same without the batch size.
std::string describe_sample(const plan::Layer& layer);

/// Bytes, up to 16, to which the start of every innermost row of the view is aligned.
std::int64_t row_alignment(const plan::View& view);

/// Bytes, up to 16, to which every pixel of a channels-last view is aligned.
std::int64_t pixel_alignment(const plan::View& view);

/// Whether the view is channels last, with every pixel aligned to 16 bytes.
bool has_aligned_pixels(const plan::View& view);

}  // namespace qfuse::cuda
