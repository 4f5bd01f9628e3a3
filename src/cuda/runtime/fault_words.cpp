#include "cuda/runtime/fault_words.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <vector>

namespace qfuse::cuda {
namespace {

/// Allocating and freeing page-locked memory hold up the application's streams. So it is taken in
/// blocks, and kept for later executors.
struct SpareWords {
  std::mutex mutex;
  std::map<std::size_t, std::vector<plan::Fault*>> by_count;
};

SpareWords& spare_words() {
  static auto* const kSpare = new SpareWords;  // An engine may outlive the statics.
  return *kSpare;
}

}  // namespace

FaultWords::FaultWords(const Device& device, std::size_t layers) {
  constexpr std::size_t kWordsInABlock = 1 << 14;
  const std::size_t count = std::bit_ceil(std::max<std::size_t>(layers, 64));
  const std::scoped_lock lock(spare_words().mutex);
  std::vector<plan::Fault*>& spare = spare_words().by_count[count];
  if (spare.empty()) {
    const std::size_t total = std::max(count, kWordsInABlock);
    const Device::Scope scope = device.use();
    void* block = nullptr;
    check(driver().cuMemAllocHost(&block, total * sizeof(plan::Fault)),
          "allocating page-locked memory");
    for (std::size_t first = 0; first < total; first += count)
      spare.push_back(static_cast<plan::Fault*>(block) + first);
  }
  words_ = {spare.back(), count};
  spare.pop_back();
  clear();
}

FaultWords::~FaultWords() {
  if (is_lost_to_fork()) return;
  const std::scoped_lock lock(spare_words().mutex);
  spare_words().by_count[words_.size()].push_back(words_.data());
}

std::optional<plan::LayerFault> FaultWords::first() const {
  for (std::size_t layer = 0; layer < words_.size(); ++layer)
    if (const plan::Fault fault = *static_cast<volatile plan::Fault*>(of(layer));
        fault != plan::Fault::none)
      return plan::LayerFault{layer, fault};
  return std::nullopt;
}

void FaultWords::clear() { std::ranges::fill(words_, plan::Fault::none); }

}  // namespace qfuse::cuda
