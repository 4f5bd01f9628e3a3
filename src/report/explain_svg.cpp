#include <algorithm>
#include <array>
#include <map>

#include "core/format.h"
#include "report/cards.h"
#include "report/explain.h"
#include "report/summary.h"
#include "report/text.h"
#include "report/wires.h"

namespace qfuse::report {
namespace {

// In pixels. The font is monospaced, so that text can be measured without it.
constexpr int kLetter = 7;
constexpr int kLine = 15;
constexpr int kPad = 8;
constexpr int kMargin = 16;
constexpr int kLane = 12;
constexpr int kStopPitch = 8;
constexpr int kGap = 20;
constexpr int kHeading = 22;
constexpr int kTimeBar = 90;
constexpr int kCardWidth = int{kCardColumns} * kLetter + 2 * kPad;
constexpr int kNoteWidth = int{kNoteColumns} * kLetter + 2 * kPad;

constexpr std::string_view kStyleSheet = R"(<style>
text{font:11.5px "DejaVu Sans Mono",Menlo,Consolas,monospace;fill:#1c2128}
.faint{fill:#646c76}.strong{font-weight:bold}.heading{font-weight:bold;fill:#fff}
.end{text-anchor:end}.note{fill:#fff5f5;stroke:#c62828;stroke-dasharray:4 3}
</style>
)";

struct Tint {
  std::string_view precision;
  std::string_view dark;
  std::string_view light;
};

constexpr std::array kTints{Tint{"int8", "#1b7a43", "#eef8f1"}, Tint{"fp8", "#7a3fb0", "#f6f0fc"},
                            Tint{"fp16", "#1f62b8", "#eef4fd"}, Tint{"bf16", "#0b7285", "#ebf7f9"},
                            Tint{"fp32", "#b35a00", "#fff5e9"}};
constexpr Tint kGrey{"other", "#646c76", "#f3f4f6"};

const Tint& tint_of(std::string_view precision) {
  const auto* tint = std::ranges::find(kTints, precision, &Tint::precision);
  return tint == kTints.end() ? kGrey : *tint;
}

/// Printable text as the content of an element.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char character : text) {
    switch (character) {
      case '&': result += "&amp;"; break;
      case '<': result += "&lt;"; break;
      case '>': result += "&gt;"; break;
      default: result += character;
    }
  }
  return result;
}

/// `top` is that of the line.
std::string text_at(int x, int top, std::string_view text, std::string_view classes = "") {
  return formatted("<text x=\"{}\" y=\"{}\"{}>{}</text>\n", x, top + 11,
                   classes.empty() ? "" : formatted(" class=\"{}\"", classes), escaped(text));
}

std::string lines_at(int x, int top, const std::vector<Line>& lines) {
  constexpr std::array kClasses{"", "faint", "strong"};
  std::string svg;
  for (const Line& line : lines) {
    svg += text_at(x, top, line.text, kClasses.at(static_cast<std::size_t>(line.style)));
    top += kLine;
  }
  return svg;
}

std::string box_at(int x, int y, int width, int height, std::string_view attributes) {
  return formatted("<rect x=\"{}\" y=\"{}\" width=\"{}\" height=\"{}\" {}/>\n", x, y, width, height,
                   attributes);
}

std::string fill(std::string_view colour) { return formatted("fill=\"{}\"", colour); }

int height_of(const std::vector<Line>& lines) {
  return static_cast<int>(lines.size()) * kLine + kPad;
}

std::string describe_time(double microseconds, bool timed) {
  return formatted("{}{:.1f} µs", timed ? "" : "≈", microseconds);
}

/// Draws from top to bottom: lanes on the left, cards in the middle and notes on the right.
class Picture {
 public:
  explicit Picture(std::vector<Card> cards)
      : cards_(std::move(cards)),
        wiring_(wiring_of(cards_)),
        left_(kMargin + (wiring_.lanes > 0 ? lane_offset(wiring_.lanes - 1) : 0)),
        right_(left_ + kCardWidth) {
    for (const Card& card : cards_) longest_ = std::max(longest_, card.kernel.microseconds);
    for (const Wire& wire : wiring_.wires)
      for (const Stop& stop : wire.stops) stops_[{stop.card, stop.section}].emplace(stop, &wire);
  }

  std::string draw(std::string_view device) {
    draw_caption(device);
    int bottom = y_;
    for (std::size_t index = 0; index < cards_.size(); ++index) {
      y_ += kGap;
      draw_arrows(wiring_.from_above[index], bottom);
      const int end_of_notes = draw_notes(cards_[index].notes);
      draw_card(index);
      bottom = y_;
      y_ = std::max(y_, end_of_notes - kGap);
    }
    for (const Wire& wire : wiring_.wires) draw_wire(wire);

    const int height = y_ + kGap + kMargin;
    return formatted(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" "
        "viewBox=\"0 0 {0} {1}\">\n{2}{3}{4}</svg>\n",
        right_ + kMargin, height, kStyleSheet, box_at(0, 0, right_ + kMargin, height, fill("#fff")),
        svg_);
  }

 private:
  static int lane_offset(std::size_t lane) { return (static_cast<int>(lane) + 2) * kLane; }

  void draw_caption(std::string_view device) {
    std::size_t layers = 0;
    double total = 0;
    bool timed = true;
    for (const Card& card : cards_) {
      layers = std::max(layers, card.number);
      total += card.kernel.microseconds;
      timed = timed && (card.number == 0 || card.kernel.timed);
    }
    std::string caption = formatted("{} on {}", count_of(layers, "layer"), printable(device));
    if (total > 0) caption += formatted(", {} in sum", describe_time(total, timed));
    svg_ += text_at(left_, y_, caption, "strong");
    y_ += kLine + 4;

    int x = left_;
    for (const Tint& tint : kTints) {
      svg_ += box_at(x, y_ + 1, 12, 12, fill(tint.dark)) + text_at(x + 17, y_, tint.precision);
      x += 8 * kLetter;
    }
    if (total > 0)
      svg_ += text_at(x, y_, timed ? "the tuner's time of each layer" : "≈ estimated, not timed",
                      "faint");
    y_ += kLine - kPad;
  }

  void draw_arrows(const std::vector<plan::View>& tensors, int from) {
    int x = left_ + 4 * kPad;
    for (const plan::View& tensor : tensors) {
      svg_ += formatted(
          "<path d=\"M{0} {1}V{2}l-3-1 3 5 3-5-3 1\" stroke=\"{3}\" stroke-width=\"2\" {4}/>\n", x,
          from, y_ - 6, colour_of(tensor), fill(colour_of(tensor)));
      x += 2 * kLane;
    }
  }

  /// Returns where the next notes may start.
  int draw_notes(const std::vector<Note>& notes) {
    const int x = left_ + kCardWidth + kGap;
    int top = y_;
    for (const Note& note : notes) {
      right_ = x + kNoteWidth;
      if (top == y_) svg_ += box_at(x - kGap, top + kHeading / 2, kGap, 1, fill("#c62828"));
      svg_ += "<g class=\"remark\">\n" +
              box_at(x, top, kNoteWidth, height_of(note), R"(rx="4" class="note")") +
              lines_at(x + kPad, top + kPad / 2, note) + "</g>\n";
      top += height_of(note) + kPad;
    }
    return top;
  }

  std::string heading_of(const Card& card) const {
    std::string svg =
        box_at(left_, y_, kCardWidth, kHeading, fill(tint_of(card.precision).dark)) +
        text_at(left_ + kPad, y_ + 4,
                formatted("{}. {} {}", card.number, card.precision, card.heading), "heading");
    const double microseconds = card.kernel.microseconds;
    if (microseconds <= 0) return svg;
    const int bar = left_ + kCardWidth - kPad - kTimeBar;
    const int length = std::max(1, static_cast<int>(kTimeBar * microseconds / longest_));
    return svg +
           text_at(bar - kPad, y_ + 4, describe_time(microseconds, card.kernel.timed),
                   "heading end") +
           box_at(bar, y_ + 7, kTimeBar, 8, R"(fill="#fff" opacity=".3")") +
           box_at(bar, y_ + 7, length, 8, fill("#fff"));
  }

  void draw_card(std::size_t index) {
    const Card& card = cards_[index];
    const Tint& tint = tint_of(card.precision);
    const int top = y_;
    std::string inside;
    if (card.number > 0) {
      inside = heading_of(card);
      y_ += kHeading;
    }
    for (std::size_t section = 0; section < card.sections.size(); ++section) {
      const std::vector<Line>& lines = card.sections[section].lines;
      if (section > 0) inside += box_at(left_, y_, kCardWidth, 1, fill(tint.dark));
      inside += lines_at(left_ + kPad, y_ + kPad / 2, lines);
      y_ += place_stops(index, section, height_of(lines));
    }

    std::string full_names;
    for (const std::string& node : card.nodes) full_names += printable(node) + '\n';
    svg_ += card.number > 0
                ? formatted("<g class=\"layer\"><title>{}</title>\n", escaped(full_names))
                : "<g>\n";
    svg_ += box_at(left_, top, kCardWidth, y_ - top,
                   formatted("{} stroke=\"{}\"{}", fill(tint.light), tint.dark,
                             card.number > 0 ? "" : " rx=\"11\"")) +
            inside + "</g>\n";
  }

  /// Spreads the stops of a section that starts at y_ over its height, which it returns.
  int place_stops(std::size_t card, std::size_t section, int least_height) {
    const auto& stops = stops_[{card, section}];
    const int spaces = static_cast<int>(stops.size()) + 1;
    const int height = std::max(least_height, spaces * kStopPitch);
    int place = 0;
    for (const auto& [stop, wire] : stops) heights_[wire].push_back(y_ + ++place * height / spaces);
    return height;
  }

  void draw_wire(const Wire& wire) {
    const std::vector<int>& heights = heights_.at(&wire);
    const int x = left_ - lane_offset(wire.lane);
    std::string path = formatted("M{} {}V{}", x, heights.front(), heights.back());
    std::string marks;
    for (std::size_t i = 0; i < heights.size(); ++i) {
      const int y = heights[i];
      path += formatted("M{} {}H{}", x, y, wire.stops[i].writes ? left_ : left_ - 6);
      if (!wire.stops[i].writes) marks += formatted("M{} {}l-8-4.5v9z", left_, y);
      if (i > 0 && i + 1 < heights.size())
        marks += formatted("M{} {}a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0", x - 3.5, y);
    }
    svg_ += formatted(
        "<g class=\"wire\"><title>{}</title><path d=\"{}\" stroke=\"{}\" stroke-width=\"2\" "
        "stroke-linecap=\"round\"/><path d=\"{}\" {}/></g>\n",
        escaped(printable(wire.tensor.value)), path, colour_of(wire.tensor), marks,
        fill(colour_of(wire.tensor)));
  }

  static std::string_view colour_of(const plan::View& tensor) {
    return tint_of(precision_of(tensor.type)).dark;
  }

  std::vector<Card> cards_;
  Wiring wiring_;
  int left_;
  int right_;
  double longest_ = 0;
  std::map<std::pair<std::size_t, std::size_t>, std::multimap<Stop, const Wire*>> stops_;
  std::map<const Wire*, std::vector<int>> heights_;  ///< Of each of its stops.
  std::string svg_;
  int y_ = kMargin;
};

}  // namespace

std::string explain_svg(const plan::Program& program, const graph::Graph& imported,
                        const graph::Remarks& remarks, std::string_view device) {
  return Picture(cards_of(program, imported, remarks)).draw(device);
}

}  // namespace qfuse::report
