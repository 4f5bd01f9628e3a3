#include "cuda/device/hopper/reduction.h"

#include <algorithm>
#include <cstring>

#include "core/math.h"
#include "cuda/device/fragments/groups.h"

namespace qfuse::cuda {
namespace {

/// The copy engine starts only at multiples of these bytes.
constexpr std::int64_t kLoadAlignment = 16;

/// The widest chunk that does not pad the channels by much.
std::int64_t chunk_bytes_for(std::int64_t bytes) {
  for (const std::int64_t chunk : {128, 64})
    if (5 * round_up(bytes, chunk) <= 6 * round_up(bytes, 32)) return chunk;
  return 32;
}

/// Whether tiles of `width` over `columns` take few more than the `fewest` that narrow ones do.
bool pads_little(std::int64_t columns, std::int64_t fewest, std::int64_t width) {
  const std::int64_t padded = round_up(columns, width);
  const bool divides_evenly = width % 5 == 0
                                  ? padded < std::min(round_up(columns, 64), round_up(columns, 96))
                                  : width % 3 != 0 || padded < round_up(columns, width / 3 * 4);
  return divides_evenly && 3 * padded <= 4 * fewest;
}

/// The filters that 32 bytes of input serve, if no group reaches across such a block; else 0.
std::int64_t diagonal_block(const plan::Convolution& conv) {
  const std::int64_t group_filters = conv.filters() / conv.groups;
  const std::int64_t block = 32 / size_of(conv.operand_type);
  const bool has_blocks =
      block >= 16 && group_filters == conv.channels_per_group() && block % group_filters == 0;
  return has_blocks ? block : 0;
}

/// Packs the filters of one branch, whose columns start at `first_column`.
void pack_branch(const plan::Convolution& conv, std::int64_t first_column, const FilterTiles& tiles,
                 const Reduction& reduction, std::int64_t taps_per_load, Tensor& packed) {
  const Tensor weights = as_multiplied(conv.weights);
  const std::int64_t taps = plan::volume(conv.window.kernel);
  const std::int64_t row_bytes = group_bytes(conv);
  const std::int64_t tile_bytes = packed.shape().back();
  for (std::int64_t own = 0; own < round_up(conv.filters(), 4 * tiles.run()); ++own) {
    const std::int64_t filter = tiles.filter_in_column(own);
    if (filter >= conv.filters()) continue;
    const std::int64_t column = first_column + own;
    const std::int64_t start =
        group_start(conv, filter) -
        load_start(conv, own / tiles.width() * tiles.width(), kLoadAlignment);
    const std::int64_t row = column % reduction.product_filters * reduction.chunk_bytes;
    const std::int64_t swizzle = row / 128 * 16 % reduction.chunk_bytes;
    std::byte* to = packed.bytes().data() + column / tiles.width() * tile_bytes + row;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const std::byte* from = weights.bytes().data() + (filter * taps + tap) * row_bytes;
      for (std::int64_t byte = start; byte < start + row_bytes; byte = round_up(byte + 1, 16)) {
        const std::int64_t load =
            tap / taps_per_load * reduction.chunks + byte / reduction.chunk_bytes;
        std::memcpy(to + (load * taps_per_load + tap % taps_per_load) * reduction.tap_bytes() +
                        (byte % reduction.chunk_bytes ^ swizzle),
                    from + (byte - start), std::min(16 - byte % 16, start + row_bytes - byte));
      }
    }
  }
}

}  // namespace

std::vector<Reduction> reductions(Branches branches) {
  const std::int64_t groups = geometry_of(branches.front()).groups;
  // Only one branch, or branches with groups, have their blocks in the order of the input.
  std::int64_t block = branches.size() > 1 && groups == 1 ? 0 : 32;
  std::int64_t filters = 0;
  for (const plan::Stage& branch : branches) {
    block = std::min(block, diagonal_block(geometry_of(branch)));
    filters += round_up(geometry_of(branch).filters(), 16);
  }

  std::vector<Reduction> found;
  for (const std::int64_t width : {16, 32, 64, 96, 128, 160, 192, 256}) {
    const std::int64_t columns = FilterTiles(branches, width).used_columns();
    if (!pads_little(columns, filters, width)) continue;
    std::int64_t bytes = 0;
    for (const plan::Stage& branch : branches)
      bytes = std::max(bytes, bytes_read(geometry_of(branch), width, kLoadAlignment));
    const std::int64_t chunk_bytes = chunk_bytes_for(bytes);
    if (width <= std::max<std::int64_t>(64, 2 * (columns / groups)))
      found.push_back({width, width, chunk_bytes, ceil_div(bytes, chunk_bytes)});
    if (width == 2 * block || width == 4 * block)
      found.push_back({width, block, width / block * 32, 1});
  }
  return found;
}

Tensor pack_weights(Branches branches, const Reduction& reduction, std::int64_t taps_per_load) {
  const FilterTiles tiles = reduction.tiles(branches);
  const std::int64_t taps = plan::volume(geometry_of(branches.front()).window.kernel);
  Tensor packed(DType::u8, {tiles.count(), taps * reduction.chunks * reduction.tap_bytes()});
  std::size_t index = 0;
  for (const plan::Stage& branch : branches)
    pack_branch(geometry_of(branch), tiles.first_column(index++), tiles, reduction, taps_per_load,
                packed);
  return packed;
}

}  // namespace qfuse::cuda
