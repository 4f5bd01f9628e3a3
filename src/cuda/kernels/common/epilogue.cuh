// Applies the generated run_epilogue() to runs of channels.
#pragma once

#include "common/launch.cuh"
#include "common/runs.cuh"

INLINE float component(float4 four, int index) {
  return index == 0 ? four.x : index == 1 ? four.y : index == 2 ? four.z : four.w;
}

/// Four channels through the epilogue of a layer fused inside this one, packed as Inner::kType.
/// `entries` holds their part of each of its tables.
template <class Inner>
INLINE Run<4> apply_inner(const Arguments& arguments, const float (&sources)[4],
                          const float4* entries) {
  float results[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    float table[at_least_one(Inner::kTables)];
#pragma unroll
    for (int t = 0; t < Inner::kTables; ++t) table[t] = component(entries[t], i);
    Inner::run(sources[i], table, arguments.scalars + Inner::kFirstScalar, nullptr, &results[i]);
  }
  Run<4> run;
  run.set_four<Inner::kType>(0, results);
  return run;
}

/// Four channels' entries of every table.
struct TableEntries {
  float4 of[at_least_one(kTableCount)];
};

template <int kCount>
struct OperandRuns {
  Run<kCount> of[at_least_one(kOperandCount)];

  template <class Pixel>
  INLINE void load(const Arguments& arguments, Pixel pixel, int channel) {
    for_each_index<kOperandCount>([&]<int kIndex>() {
      constexpr View kView = kOperands[kIndex];
      of[kIndex] =
          load_run<kView, kCount>(arguments.operand(kIndex), offset_of<kView>(pixel), channel);
    });
  }
};

template <int kCount>
struct OutputRuns {
  Run<kCount> of[kOutputCount];

  /// Computes channels `first` to `first + 3` of the run.
  INLINE void compute_four(const Arguments& arguments, int first, const float (&sources)[4],
                           const TableEntries& entries, const OperandRuns<kCount>& operands) {
    float results[kOutputCount][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float table[at_least_one(kTableCount)], operand[at_least_one(kOperandCount)],
          result[kOutputCount];
#pragma unroll
      for (int t = 0; t < kTableCount; ++t) table[t] = component(entries.of[t], i);
      for_each_index<kOperandCount>([&]<int kIndex>() {
        operand[kIndex] = operands.of[kIndex].template value<kOperands[kIndex].type>(first + i);
      });
      run_epilogue(sources[i], table, arguments.scalars, operand, result);
#pragma unroll
      for (int output = 0; output < kOutputCount; ++output) results[output][i] = result[output];
    }
    for_each_index<kOutputCount>([&]<int kIndex>() {
      of[kIndex].template set_four<kOutputs[kIndex].type>(first, results[kIndex]);
    });
  }

  /// Keeps the compiler from moving the epilogue into the branch of a conditional store, where it
  /// could not overlap with other work.
  INLINE void pin() {
    for_each_index<kOutputCount>([&]<int kIndex>() {
#pragma unroll
      for (int i = 0; i < kCount * size_of(kOutputs[kIndex].type) / 4; ++i)
        asm volatile("" : "+r"(of[kIndex].words[i]));
    });
  }

  template <class Pixel>
  INLINE void store(const Arguments& arguments, Pixel pixel, int channel) const {
    for_each_index<kOutputCount>([&]<int kIndex>() {
      constexpr View kView = kOutputs[kIndex];
      store_run<kView>(arguments.output(kIndex), offset_of<kView>(pixel), channel, of[kIndex]);
    });
  }
};

/// The whole epilogue for one run, with tables in channel order, each padded to whole runs.
template <int kCount>
INLINE void finish_run(const Arguments& arguments, unsigned pixel, int channel,
                       const float (&sources)[kCount]) {
  constexpr int kTableLength = ceil_div(kOutputs[0].channels, kCount) * kCount;
  OperandRuns<kCount> operands;
  operands.load(arguments, pixel, channel);
  OutputRuns<kCount> outputs;
#pragma unroll
  for (int first = 0; first < kCount; first += 4) {
    TableEntries entries;
#pragma unroll
    for (int t = 0; t < kTableCount; ++t)
      entries.of[t] =
          *reinterpret_cast<const float4*>(arguments.tables + t * kTableLength + channel + first);
    outputs.compute_four(
        arguments, first,
        {sources[first], sources[first + 1], sources[first + 2], sources[first + 3]}, entries,
        operands);
  }
  outputs.store(arguments, pixel, channel);
}
