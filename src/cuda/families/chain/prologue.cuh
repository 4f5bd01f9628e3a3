// An elementwise layer as the first part of a chain. A thread computes just the runs that it then
// multiplies.
#pragma once

#include "families/chain/links.cuh"

/// A template, so that a chain without a prologue does not compile it.
template <class Own = Epilogue<0>>
INLINE void run_prologue(ChainRows& rows) {
  constexpr int kSpans = ceil_div(kInput.channels, 4 * kInputRun);
  constexpr int kTableLength = kSpans * 4 * kInputRun;
  const Arguments& arguments = rows.arguments;
#pragma unroll
  for (int span = 0; span < kSpans; ++span) {
    const int channel = channel_in_span<kInputRun>(span);
    // Lanes past the last channel repeat the span's first run, which spares the loads a branch.
    const bool exists = 4 * (span + 1) * kInputRun <= kInput.channels || channel < kInput.channels;
    const int loaded = exists ? channel : 4 * span * kInputRun;
    Run<kInputRun> inputs[2];
    OperandRuns<kInputRun> operands[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const unsigned pixel = max(rows.pixels[row], 0);
      inputs[row] = load_run<kInput, kInputRun>(arguments.input, offset_of<kInput>(pixel), loaded);
      operands[row].template load<Own>(arguments, pixel, loaded);
    }
    OutputRuns<kInputRun, Own> outputs[2];
#pragma unroll
    for (int first = 0; first < kInputRun; first += 4) {
      TableEntries entries;
#pragma unroll
      for (int t = 0; t < Own::kTableCount; ++t)
        entries.of[t] =
            *reinterpret_cast<const float4*>(arguments.tables + t * kTableLength + channel + first);
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const auto source = [&](int i) { return inputs[row].value<kInput.type>(first + i); };
        outputs[row].compute_four(arguments, first, {source(0), source(1), source(2), source(3)},
                                  entries, operands[row]);
      }
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) rows.deliver(outputs[row], row, span);
  }
}
