#pragma once

#include <functional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/remarks.h"
#include "plan/backend.h"
#include "plan/options.h"

// Fuses a model at another input size as it was fused at the size that was tuned.

namespace qfuse::plan {

/// Tells a layer from the others that its model can be fused into, and is the same at every size.
std::string price_key(const Layer& layer);

/// By price_key().
using PriceList = std::unordered_map<std::string, Price>;

/// As fuse(), and returns the price of each layer that was offered.
PriceList fuse_and_list_prices(Plan& plan, Pricer& pricer, const Options& options,
                               graph::Remarks& remarks);

struct Refusion {
  std::function<Price(const Layer&)> price;
  /// Says for each layer of a result whether it will do. One of several stages that will not is
  /// declined, and the plan is fused again.
  std::function<std::vector<bool>(std::span<const Layer>)> accepts;
  /// The keys of layers that are not made either. It gains those that were declined.
  std::set<std::string> declined;
};

Plan fused_again(const Plan& unfused, Refusion& refusion, const Options& options,
                 graph::Remarks& remarks);

}  // namespace qfuse::plan
