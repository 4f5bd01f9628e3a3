#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/remarks.h"
#include "plan/backend.h"

// What the picture of a plan says: a column of cards in the order of the launches.

namespace qfuse::report {

/// Characters in a line of a card, and of a note beside it.
constexpr std::size_t kCardColumns = 84;
constexpr std::size_t kNoteColumns = 58;

struct Line {
  enum class Style : std::uint8_t { plain, faint, strong };

  std::string text;  ///< Printable.
  Style style = Style::plain;
};

/// The part of a card for one branch of its layer.
struct Section {
  std::vector<Line> lines;
  std::vector<plan::View> reads;
  std::vector<plan::View> writes;
};

/// A missed fusion, or the reason for a general kernel.
using Note = std::vector<Line>;

/// A layer, or a model's input or output.
struct Card {
  std::size_t number = 0;  ///< Of the layer, from 1. Inputs and outputs have none.
  std::string heading;     ///< Printable.
  std::string precision;
  plan::KernelInfo kernel;
  std::vector<std::string> nodes;
  std::vector<Section> sections;
  std::vector<Note> notes;
};

/// An input's card comes right before its first reader, an output's right after its last writer.
/// A remark goes beside the layer that has most of its nodes, or else on a last card.
std::vector<Card> cards_of(const plan::Program& program, const graph::Graph& imported,
                           const graph::Remarks& remarks);

}  // namespace qfuse::report
