#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "plan/backend.h"
#include "plan/fuse/match.h"

namespace qfuse::plan {

/// A match, and what a back end asks for each of its forms.
class PricedMatch {
 public:
  /// `match` must outlive this.
  PricedMatch(const Match& match, std::span<const Price> prices);

  const Match& match() const { return *match_; }

  /// Whether the best form is another than the layers as they are.
  bool changes_plan() const { return ranking_.front() != 0; }
  const Form& best() const { return match_->forms[ranking_.front()]; }
  double saved_microseconds() const;

  /// Says for each fusion what the best form with it costs, and the best without it.
  void remark(graph::Remarks& remarks) const;

 private:
  const Match* match_;
  std::vector<Price> prices_;
  std::vector<std::size_t> ranking_;  ///< Of the forms: the cheapest first, the refused last.
};

/// Prices all the forms of all matches in one call, which keeps every core compiling.
std::vector<PricedMatch> price(std::span<const Match* const> matches, Pricer& backend);

}  // namespace qfuse::plan
