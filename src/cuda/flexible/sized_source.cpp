#include "cuda/flexible/sized_source.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <numeric>
#include <utility>

#include "core/format.h"
#include "cuda/jit/source.h"

namespace qfuse::cuda {
namespace {

/// Copies `text` to `copy`. After each mark, `visit` hears whether that is a size's, and may take
/// characters from the rest of the text.
void copy_by_marks(std::string_view text, std::string& copy, const auto& visit) {
  for (std::size_t at = text.find("/*"); at != std::string_view::npos; at = text.find("/*")) {
    const bool is_size = text.substr(at).starts_with(kSizeMark);
    const bool is_factor = text.substr(at).starts_with(kFactorMark);
    at += is_size ? kSizeMark.size() : is_factor ? kFactorMark.size() : 1;
    copy += text.substr(0, at);
    text.remove_prefix(at);
    if (is_size || is_factor) visit(is_size, text);
  }
  copy += text;
}

}  // namespace

SizedSource::SizedSource(std::string_view source) {
  outline.reserve(source.size());
  copy_by_marks(source, outline, [&](bool is_size, std::string_view& rest) {
    std::int64_t& number = (is_size ? sizes : factors).emplace_back();
    rest.remove_prefix(std::from_chars(rest.begin(), rest.end(), number).ptr - rest.begin());
  });
}

FlexibleSource::FlexibleSource(std::span<const SizedSource> samples,
                               std::vector<std::int64_t> factors)
    : first_(samples.front()) {
  first_.factors = std::move(factors);
  std::map<std::vector<std::int64_t>, int> slots;  // By their values in the samples.
  for (std::size_t i = 0; i < first_.sizes.size(); ++i) {
    std::vector<std::int64_t> values;
    for (const SizedSource& sample : samples) values.push_back(sample.sizes[i]);
    const bool is_fixed = std::ranges::count(values, values.front()) == std::ssize(values);
    slots_.push_back(is_fixed ? kFixed : slots.emplace(values, slots.size()).first->second);
  }
  slot_count_ = static_cast<int>(slots.size());
}

std::string FlexibleSource::text(std::string_view family) const {
  std::string text;
  if (slot_count_ > 0)
    text = formatted("#define QFUSE_LAUNCH_SIZES {}\n#define QFUSE_KERNEL \"{}\"\n", slot_count_,
                     family);
  std::size_t size = 0;
  auto factor = first_.factors.begin();
  copy_by_marks(first_.outline, text, [&](bool is_size, std::string_view&) {
    if (!is_size)
      text += std::to_string(*factor++);
    else if (slots_[size] == kFixed)
      text += std::to_string(first_.sizes[size++]);
    else
      text += formatted("Slot{{{}}}", slots_[size++]);
  });
  return text;
}

std::optional<std::vector<std::int64_t>> FlexibleSource::launch_sizes(
    const SizedSource& wanted) const {
  const auto divides = [](std::int64_t own, std::int64_t other) { return other % own == 0; };
  if (wanted.outline != first_.outline ||
      !std::ranges::equal(first_.factors, wanted.factors, divides))
    return std::nullopt;
  std::vector<std::int64_t> values;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    // Slots are numbered in the order in which they first appear.
    if (slots_[i] == std::ssize(values)) values.push_back(wanted.sizes[i]);
    if (wanted.sizes[i] != (slots_[i] == kFixed ? first_.sizes[i] : values[slots_[i]]))
      return std::nullopt;
  }
  return values;
}

std::vector<std::int64_t> common_factors(std::span<const SizedSource> samples) {
  std::vector<std::int64_t> factors = samples.front().factors;
  for (const SizedSource& sample : samples)
    for (std::size_t i = 0; i < factors.size(); ++i)
      factors[i] = std::gcd(factors[i], sample.factors[i]);
  return factors;
}

}  // namespace qfuse::cuda
