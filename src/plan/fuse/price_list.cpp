#include "plan/fuse/price_list.h"

#include <utility>

#include "plan/fuse/select.h"

namespace qfuse::plan {
namespace {

/// Prices a form as the sum of its layers.
class LayerPricer final : public Pricer {
 public:
  using OfLayers = std::function<std::vector<Price>(std::span<const std::vector<Layer>>)>;

  explicit LayerPricer(OfLayers of_layers) : of_layers_(std::move(of_layers)) {}

  std::vector<Price> price(std::span<const std::vector<Layer>> alternatives) override {
    const std::vector<Price> parts = of_layers_(alternatives);
    auto part = parts.begin();
    std::vector<Price> totals;
    for (const std::vector<Layer>& alternative : alternatives) {
      Price& total = totals.emplace_back();
      for (const auto end = part + std::ssize(alternative); part != end; ++part) {
        total.microseconds += part->microseconds;
        if (!part->refusal.empty()) total = {total.microseconds, part->refusal, part->remedy};
      }
    }
    return totals;
  }

 private:
  OfLayers of_layers_;
};

}  // namespace

std::string price_key(const Layer& layer) {
  std::string key = layer.name;
  key.append("\n").append(layer.kind);
  for (const Stage& stage : layer.stages) {
    key.append("\n").append(stage.name).append("\n").append(stage.input.value);
    key += static_cast<char>(stage.operation.index());
    key += static_cast<char>(stage.input.type);
    for (const View& output : stage.outputs) key += output.is_stored ? 's' : '-';
  }
  return key;
}

PriceList fuse_and_list_prices(Plan& plan, Pricer& pricer, const Options& options,
                               graph::Remarks& remarks) {
  PriceList list;
  LayerPricer noting([&](std::span<const std::vector<Layer>> alternatives) {
    std::vector<std::vector<Layer>> singles;
    for (const std::vector<Layer>& alternative : alternatives)
      for (const Layer& layer : alternative) singles.push_back({layer});
    std::vector<Price> prices = pricer.price(singles);
    for (std::size_t i = 0; i < prices.size(); ++i)
      list.emplace(price_key(singles[i].front()), prices[i]);
    return prices;
  });
  fuse(plan, noting, options, remarks);
  return list;
}

Plan fused_again(const Plan& unfused, Refusion& refusion, const Options& options,
                 graph::Remarks& remarks) {
  LayerPricer pricer([&](std::span<const std::vector<Layer>> alternatives) {
    std::vector<Price> prices;
    for (const std::vector<Layer>& alternative : alternatives)
      for (const Layer& layer : alternative)
        prices.push_back(refusion.declined.contains(price_key(layer))
                             ? Price{.refusal = "no kernel for it serves this input size",
                                     .remedy = "build or specialize the engine for this size"}
                             : refusion.price(layer));
    return prices;
  });
  for (;;) {
    Plan plan = unfused;
    graph::Remarks own = remarks;
    fuse(plan, pricer, options, own);
    const std::size_t declined = refusion.declined.size();
    const std::vector<bool> is_accepted = refusion.accepts(plan.layers);
    for (std::size_t i = 0; i < plan.layers.size(); ++i)
      if (!is_accepted[i] && plan.layers[i].stages.size() > 1)
        refusion.declined.insert(price_key(plan.layers[i]));
    if (refusion.declined.size() > declined) continue;
    remarks = std::move(own);
    return plan;
  }
}

}  // namespace qfuse::plan
