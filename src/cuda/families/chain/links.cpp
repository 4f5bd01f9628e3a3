#include "cuda/families/chain/links.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <span>
#include <utility>

#include "core/math.h"
#include "cuda/device/cost.h"
#include "cuda/device/hopper/wgmma.h"
#include "cuda/jit/epilogue_code.h"
#include "plan/ir/branches.h"
#include "plan/ir/overlap.h"

namespace qfuse::cuda {
namespace {

/// The widest tile that leaves few columns idle.
std::int64_t link_width(std::int64_t filters, std::int64_t widest) {
  if (filters <= 16) return 16;
  for (const std::int64_t width : {128, 96, 64})
    if (width <= widest && 8 * round_up(filters, width) <= 9 * round_up(filters, 32)) return width;
  return 32;
}

/// The part with its channels in the order of the kept words: a word of each of a row's four lanes,
/// then their next words.
plan::Layer in_register_order(plan::Layer part, std::int64_t words, std::int64_t run_bytes) {
  Tensor& weights = std::get<plan::Convolution>(part.operation).weights;
  const std::int64_t filters = weights.shape().front();
  const std::int64_t size = size_of(weights.type());
  const std::int64_t row_bytes = weights.shape().back() * size;
  const std::int64_t run_words = run_bytes / 4;
  Tensor ordered(weights.type(), {filters, 1, 1, 1, 16 * words / size});
  for (std::int64_t filter = 0; filter < filters; ++filter)
    for (std::int64_t word = 0; word < words; ++word)
      for (std::int64_t lane = 0; lane < 4; ++lane) {
        const std::int64_t from = (word / run_words * 4 + lane) * run_bytes + word % run_words * 4;
        if (from < row_bytes)
          std::memcpy(&ordered.bytes()[(filter * words + word) * 16 + 4 * lane],
                      &weights.bytes()[filter * row_bytes + from],
                      std::min<std::int64_t>(4, row_bytes - from));
      }
  weights = std::move(ordered);
  return part;
}

}  // namespace

Links::Links(const plan::Layer& chain, const Settings& settings) : settings_(settings) {
  const std::vector<plan::View> outputs = computed_outputs(chain);
  Kept input;
  if (settings.first == 0)
    input = keep(chain.input, settings.first_run);
  else
    keep_outputs(chain, chain.parts.front(), settings.first_run);
  for (std::size_t part = settings.first; part < chain.parts.size(); ++part) {
    const std::int64_t source = plan::index_among(outputs, chain.parts[part].input);
    add_link(chain, part, source < 0 ? input : outputs_.at(source));
    keep_outputs(chain, chain.parts[part], links_.back().run);
  }

  std::int64_t widest = 0;
  for (const Link& link : links_) widest = std::max(widest, link.reduction.tile_filters);
  // Operands that are all there from the start give way to the results, word for word.
  const bool replace_operands =
      std::ranges::all_of(links_, [&](const Link& link) { return link.tiles <= settings.ahead; });
  const std::int64_t results = 2 * (kept_words_ - links_.front().source.words);
  registers_ = 2 * links_.front().source.words + widest / 2 +
               (replace_operands ? std::max(results, early_registers_) + widest / 8
                                 : results + early_registers_);
  cost_.shared_bytes = round_up(links_.back().end + 8 * std::ssize(chain.parts), 1024);
}

Links::Kept Links::keep(const plan::View& view, std::int64_t run) {
  const std::int64_t run_bytes = run * size_of(view.type);
  const std::int64_t words = round_up(ceil_div(view.extent.channels, 4 * run) * run_bytes / 4, 2);
  return {std::exchange(kept_words_, kept_words_ + words), words, run_bytes};
}

void Links::keep_outputs(const plan::Layer& chain, const plan::Layer& part, std::int64_t run) {
  for (const plan::View& output : part.outputs) {
    const bool is_read = std::ranges::any_of(chain.parts, [&](const plan::Layer& reader) {
      return plan::same_elements(reader.input, output);
    });
    outputs_.push_back(is_read ? keep(output, run) : Kept{});
  }
}

void Links::add_link(const plan::Layer& chain, std::size_t part, const Kept& source) {
  const plan::Layer& layer = chain.parts[part];
  const plan::Convolution& conv = plan::geometry_of(layer);
  const std::int64_t width = link_width(conv.filters(), settings_.widest);
  const std::int64_t bytes = 16 * source.words;
  const std::int64_t chunk_bytes = std::gcd(bytes, std::int64_t{128});
  const FilterTiles tiles(layer, width);
  const std::int64_t columns = tiles.count() * width;

  Link link{
      part, source, {width, width, chunk_bytes, bytes / chunk_bytes}, tiles.count(), tiles.run()};
  link.weights_at = links_.empty() ? 0 : round_up(links_.back().end, 1024);
  link.tables_at = link.weights_at + columns * bytes;
  link.corrections_at = link.tables_at + 4 * columns * most_tables(layer);
  link.end = link.corrections_at + (conv.input_zero_point != 0 ? 4 * columns : 0);
  links_.push_back(link);

  early_registers_ +=
      std::min(settings_.ahead, link.tiles) * width * operand_bytes_per_element(layer) / 8;
  cost_.product_cycles += real(link.tiles) * (real(bytes / 32 * width / 2) + 40);
  cost_.epilogue_cycles += real(columns) * std::max(cost::instructions(layer.epilogue), 3.5) / 2;
}

std::string Links::name() const {
  std::string text;
  for (const Link& link : links_)
    text += formatted("{}{}x{}", text.empty() ? "links=" : "+", link.tiles,
                      link.reduction.tile_filters);
  const bool loads_late =
      std::ranges::any_of(links_, [&](const Link& link) { return link.tiles > settings_.ahead; });
  if (early_registers_ > 0 && loads_late) text += formatted(" ahead={}", settings_.ahead);
  return text;
}

void Links::describe(const plan::Layer& chain, std::int64_t head_bytes,
                     KernelSource& source) const {
  std::vector<std::int64_t> kept_at;
  std::vector<std::int64_t> stored_as;
  for (const plan::View& output : computed_outputs(chain)) {
    kept_at.push_back(outputs_[kept_at.size()].first);
    stored_as.push_back(plan::index_among(chain.outputs, output));
  }
  source.integer("kParts", std::ssize(chain.parts))
      .integer("kFirstLink", static_cast<std::int64_t>(settings_.first))
      .integer("kHeadBytes", head_bytes)
      .integer("kLinkBytes", links_.back().end)
      .integer("kKeptWords", kept_words_)
      .integers("kKeptAt", kept_at)
      .integers("kStoredAs", stored_as)
      .function("template <int> struct Link;\n");
  for (const Link& link : links_) {
    const plan::Convolution& conv = plan::geometry_of(chain.parts[link.part]);
    const std::int64_t width = link.reduction.tile_filters;
    source.function(formatted(
        "template <> struct Link<{}> {{\n"
        "static constexpr Type kOperandType = {};\n"
        "static constexpr bool kHasZeroPoint = {};\n"
        "static constexpr int kSource = {}, kSteps = {}, kChunkBytes = {};\n"
        "static constexpr int kWidth = {}, kTiles = {}, kRun = {}, kSpans = {}, kAhead = {};\n"
        "static constexpr int kWeightsAt = {}, kTablesAt = {}, kCorrectionsAt = {}, kBytes = {};\n"
        "static {}}};\n",
        link.part, kernel_type(conv.operand_type), conv.input_zero_point != 0, link.source.first,
        link.source.words / 2, link.reduction.chunk_bytes, width, link.tiles, link.run,
        width / (4 * link.run), std::min(settings_.ahead, link.tiles), link.weights_at,
        link.tables_at, link.corrections_at, link.end - link.weights_at,
        wgmma_function(conv.operand_type, width, Pixels::in_registers)));
  }
}

Constants Links::pack(const plan::Layer& chain, Constants head) const {
  const std::int64_t head_bytes = std::ssize(head.weights.bytes());
  Tensor all(DType::u8, {head_bytes + links_.back().end});
  const auto place = [&](std::int64_t at, std::span<const std::byte> bytes) {
    std::ranges::copy(bytes, all.bytes().begin() + at);
  };
  place(0, head.weights.bytes());
  for (const Link& link : links_) {
    const plan::Layer& part = chain.parts[link.part];
    const plan::Layer ordered = in_register_order(part, link.source.words, link.source.run_bytes);
    const Constants own = link.reduction.tiles(part).pack_epilogue(part, plan::geometry_of(part));
    place(head_bytes + link.weights_at, pack_weights(ordered, link.reduction, 1).bytes());
    place(head_bytes + link.tables_at, std::as_bytes(std::span(own.tables)));
    place(head_bytes + link.corrections_at, std::as_bytes(std::span(own.corrections)));
  }
  head.weights = std::move(all);
  head.inner_scalars = branch_scalars(chain);
  return head;
}

}  // namespace qfuse::cuda
