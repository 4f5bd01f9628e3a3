#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "graph/graph.h"

namespace qfuse::plan {

/// What lowering makes of a model's constants, so that the plans of all its input sizes share that.
/// Any number of threads may use it.
class WeightCache {
 public:
  explicit WeightCache(const graph::Graph& model);

  /// The result of `derive`, which must depend only on `source` and `recipe`. It is remembered if
  /// the elements of `source` are those of a constant of the model.
  Tensor derived(const Tensor& source, const std::string& recipe,
                 const std::function<Tensor()>& derive);

 private:
  /// By the address of their elements, which holding them keeps unique.
  std::map<const std::byte*, Tensor> constants_;
  std::mutex mutex_;
  std::map<std::pair<const std::byte*, std::string>, Tensor> results_;
};

/// The same where there may be no cache.
inline Tensor derived(WeightCache* cache, const Tensor& source, const std::string& recipe,
                      const std::function<Tensor()>& derive) {
  return cache != nullptr ? cache->derived(source, recipe, derive) : derive();
}

}  // namespace qfuse::plan
