#pragma once

#include <compare>
#include <cstddef>
#include <vector>

#include "report/cards.h"

// How tensors travel between the cards of a picture.

namespace qfuse::report {

/// Where a wire meets a card. Stops compare as they lie from top to bottom.
struct Stop {
  std::size_t card = 0;
  std::size_t section = 0;
  bool writes = false;

  auto operator<=>(const Stop&) const = default;
};

/// A buffer, from its writers to its readers. So all the parts of a Concat share one wire.
struct Wire {
  plan::View tensor;
  std::vector<Stop> stops;  ///< Sorted.
  std::size_t lane = 0;     ///< From the cards outwards. Wires in one lane do not meet.
};

struct Wiring {
  std::vector<std::vector<plan::View>> from_above;  ///< By card: what the card before hands it.
  std::vector<Wire> wires;                          ///< For all else.
  std::size_t lanes = 0;
};

Wiring wiring_of(const std::vector<Card>& cards);

}  // namespace qfuse::report
