#include "plan/lower/weight_cache.h"

namespace qfuse::plan {

WeightCache::WeightCache(const graph::Graph& model) {
  for (std::size_t i = 0; i < model.value_limit(); ++i)
    if (const Tensor* constant = model.constant(static_cast<graph::ValueId>(i)))
      constants_.emplace(constant->bytes().data(), *constant);
}

Tensor WeightCache::derived(const Tensor& source, const std::string& recipe,
                            const std::function<Tensor()>& derive) {
  const auto constant = constants_.find(source.bytes().data());
  if (constant == constants_.end() || constant->second.type() != source.type() ||
      constant->second.size() != source.size())
    return derive();
  const std::pair key(constant->first, recipe);
  const std::scoped_lock lock(mutex_);
  const auto found = results_.find(key);
  if (found != results_.end()) return found->second;
  return results_.emplace(key, derive()).first->second;
}

}  // namespace qfuse::plan
