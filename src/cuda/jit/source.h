#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plan/ir/layer.h"
#include "plan/ir/ranges.h"

namespace qfuse::cuda {

/// The text that specialises a family's .cuh file: named constants and the epilogue. Only numbers
/// come from the model, never names; the batch size and the pointers are run-time arguments.
class KernelSource {
 public:
  /// Starts with the layer's views and epilogue. The epilogues of the parts of a Parallel layer
  /// or a Chain count as its first inner ones.
  explicit KernelSource(const plan::Layer& layer);

  KernelSource& integer(std::string_view name, std::int64_t value);
  KernelSource& integers(std::string_view name, std::span<const std::int64_t> values);
  KernelSource& flag(std::string_view name, bool value);
  KernelSource& real(std::string_view name, float value);
  KernelSource& type(std::string_view name, DType value);
  KernelSource& spatial(std::string_view name, const plan::Spatial& value);
  KernelSource& window(std::string_view name, const plan::Window& value);
  KernelSource& function(std::string_view definition);

  /// Defines the struct `name` for apply_inner() in device/common/epilogue.cuh. The tactic's
  /// Constants::inner_scalars must hold the scalars of all inner epilogues, in the order of these
  /// calls.
  KernelSource& inner_epilogue(std::string_view name, const plan::Epilogue& epilogue, DType type);

  /// A file that comes between the constants and the family's own.
  KernelSource& header(std::string_view path);

  const std::string& constants() const { return text_; }

  /// The whole source, ending in the family's kernel.
  std::string include(std::string_view family) const;

 private:
  KernelSource& define(std::string_view type, std::string_view name, std::string_view value);
  void define_branches(const plan::Layer& layer);

  std::string text_;
  std::string headers_;
  std::int64_t scalars_ = 0;
  plan::ValueRange inner_source_;
  bool is_narrowed_inside_ = false;
};

/// kOutputs: the layer's outputs, and among them those that a Chain does not store. Gathered sums
/// have the type of their codes here.
std::vector<plan::View> computed_outputs(const plan::Layer& layer);

/// The most tables that one branch's epilogue has: kTableCount.
std::int64_t most_tables(const plan::Layer& layer);

/// Constants::inner_scalars of a Parallel layer or a Chain; none for another.
std::vector<float> branch_scalars(const plan::Layer& layer);

/// All of a layer that its tactics and their times depend on: not its names or its constants'
/// values.
std::string describe_shape(const plan::Layer& layer);

/// Bytes, up to 16, to which the start of every innermost row of the view is aligned.
std::int64_t row_alignment(const plan::View& view);

/// Bytes, up to 16, to which every pixel of a channels-last view is aligned.
std::int64_t pixel_alignment(const plan::View& view);

/// Whether the view is channels last, with every pixel aligned to 16 bytes.
bool has_aligned_pixels(const plan::View& view);

}  // namespace qfuse::cuda
