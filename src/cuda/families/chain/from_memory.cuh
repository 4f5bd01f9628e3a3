// A chain of 1x1 convolutions only, perhaps after a prologue. Each warpgroup loads its pixels
// straight into registers, and never waits for another.
#pragma once

#include "device/fragments/prologue.cuh"
#include "families/chain/links.cuh"

constexpr int kGroupsPerBlock = kThreads / 128;

INLINE void load_input(ChainRows& rows, int row) {
#pragma unroll
  for (int span = 0; span < ceil_div(kInput.channels, 4 * kInputRun); ++span) {
    const int channel = channel_in_span<kInputRun>(span);
    if (rows.pixels[row] >= 0 &&
        (kInput.channels % (4 * kInputRun) == 0 || channel < kInput.channels))
      rows.keep<kInput, 0>(load_run<kInput, kInputRun>(
                               rows.arguments.input, offset_of<kInput>(rows.pixels[row]), channel),
                           row, span);
  }
}

INLINE void run_chain(const Arguments& arguments, char* memory) {
  static_assert(sizeof(LinkConstants) <= kSharedBytes);
  LinkConstants& constants = *reinterpret_cast<LinkConstants*>(memory);
  const int warp = warp_index();
  constants.load_together<kThreads>(arguments);
  arguments.copy_lookups();
  __syncthreads();

  const int pixels = arguments.samples * volume(kInput.size), tiles = ceil_div(pixels, 64);
  const auto pixel_of = [&](int tile, int row) {
    const int pixel = (arguments.backwards ? tiles - 1 - tile : tile) * 64 + warp % 4 * 16 +
                      row * 8 + threadIdx.x % 32 / 4;
    return tile < tiles && pixel < pixels ? pixel : -1;
  };
  const int step = gridDim.x * kGroupsPerBlock;
  for (int tile = warp / 4 * gridDim.x + blockIdx.x; tile < tiles; tile += step) {
    ChainRows rows{
        arguments, constants, {computed_here(pixel_of(tile, 0)), computed_here(pixel_of(tile, 1))}};
    if (tile < step) await_previous_kernel();
    if constexpr (kFirstLink > 0) {
      run_prologue(rows);
    } else {
#pragma unroll
      for (int row = 0; row < 2; ++row) load_input(rows, row);
    }
    rows.load_first_operands();
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      prefetch_operands(arguments, rows.pixels[row]);
      prefetch_pixel<kInput>(arguments.input, pixel_of(tile + step, row));
    }
    rows.run_links();
  }
}
