// Applies a stage's epilogue to runs of channels.
//
// jit/source.cpp writes an Epilogue<i> for stage i of the layer:
//   run(...)                      one element; returns the magnitude for Arguments::check_half(),
//                                 which counts only for elements that exist
//   kChecksSigned                 whether that keeps its sign, since only positives can overflow
//   kOutputs, kOutputCount        its outputs, of kChannels channels; the first has the type kType
//   kStoredAs                     the index of each among the layer's outputs, or -1
//   kOperands, kOperandCount      its operands
//   kLoadedAs                     the index of each among the layer's operands, or -1
//   kTableCount, kFirstScalar     its constants
//   kLookupsAt                    the byte where its lookups start
//   kIsCode                       for each output, whether run() also gives it as an integer `code`
#pragma once

#include "device/common/launch.cuh"
#include "device/common/runs.cuh"

INLINE float component(float4 four, int index) {
  return index == 0 ? four.x : index == 1 ? four.y : index == 2 ? four.z : four.w;
}

/// Of two numbers that Own::run() returned. Hopper compares three integers in one instruction, but
/// only floats lose their sign for free.
template <class Own>
INLINE float larger_result(float a, float b) {
  return Own::kChecksSigned ? __int_as_float(max(__float_as_int(a), __float_as_int(b)))
                            : fmaxf(a, b);
}

/// Four channels through an epilogue whose one result stays on the chip, packed as Inner::kType.
/// `entries` holds their part of each of its tables. The first `valid` of them exist.
template <class Inner>
INLINE Run<4> apply_inner(const Arguments& arguments, const float (&sources)[4],
                          const float4* entries, int valid) {
  float results[4], largest = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    float table[at_least_one(Inner::kTableCount)];
#pragma unroll
    for (int t = 0; t < Inner::kTableCount; ++t) table[t] = component(entries[t], i);
    const float magnitude = arguments.run<Inner>(sources[i], table, nullptr, &results[i]);
    if constexpr (Inner::kChecksHalves)
      largest = larger_result<Inner>(largest, i < valid ? magnitude : 0);
  }
  arguments.check_half(largest);
  Run<4> run;
  run.set_four<Inner::kType>(0, results);
  return run;
}

/// Four channels' entries of every table.
struct TableEntries {
  float4 of[at_least_one(kMostTables)];
};

/// From tables in channel order, each `length` long. `first` is the first entry of the first.
template <class Own>
INLINE TableEntries table_entries(const float* first, int length) {
  TableEntries entries;
#pragma unroll
  for (int t = 0; t < Own::kTableCount; ++t)
    entries.of[t] = *reinterpret_cast<const float4*>(first + t * length);
  return entries;
}

/// Every stage's operands start at of[0], so that the stages share registers.
template <int kCount>
struct OperandRuns {
  Run<kCount> of[at_least_one(kMostOperands)];

  /// Leaves those that an earlier stage computes to the caller.
  template <class Own = Epilogue<0>, class Pixel>
  INLINE void load(const Arguments& arguments, Pixel pixel, int channel) {
    for_each_index<Own::kOperandCount>([&]<int kIndex>() {
      constexpr View kView = Own::kOperands[kIndex];
      constexpr int kLoadedAs = Own::kLoadedAs[kIndex];
      if constexpr (kLoadedAs >= 0)
        of[kIndex] =
            load_run<kView, kCount>(arguments.operand(kLoadedAs), offset_of<kView>(pixel), channel);
    });
  }
};

template <int kCount, class Own = Epilogue<0>>
struct OutputRuns {
  Run<kCount> of[Own::kOutputCount];
  /// Of the channels that every run has, and of those that the last run lacks.
  float largest[2] = {};

  /// Computes channels `first` to `first + 3` of the run.
  INLINE void compute_four(const Arguments& arguments, int first, const float (&sources)[4],
                           const TableEntries& entries, const OperandRuns<kCount>& operands) {
    float results[Own::kOutputCount][4];
    int codes[Own::kOutputCount][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float table[at_least_one(Own::kTableCount)], operand[at_least_one(Own::kOperandCount)],
          result[Own::kOutputCount];
#pragma unroll
      for (int t = 0; t < Own::kTableCount; ++t) table[t] = component(entries.of[t], i);
      for_each_index<Own::kOperandCount>([&]<int kIndex>() {
        constexpr Type kType = Own::kOperands[kIndex].type;
        operand[kIndex] = operands.of[kIndex].template value<kType>(first + i);
      });
      int code[Own::kOutputCount] = {};
      const float magnitude = arguments.run<Own>(sources[i], table, operand, result, code);
      if constexpr (Own::kChecksHalves) {
        float& so_far = largest[first + i > (Own::kChannels - 1) % kCount];
        so_far = first + i == 0 ? magnitude : larger_result<Own>(so_far, magnitude);
      }
#pragma unroll
      for (int output = 0; output < Own::kOutputCount; ++output)
        results[output][i] = result[output], codes[output][i] = code[output];
    }
    for_each_index<Own::kOutputCount>([&]<int kIndex>() {
      if constexpr (Own::kIsCode[kIndex])
        of[kIndex].words[first / 4] = pack_bytes(codes[kIndex]);
      else
        of[kIndex].template set_four<Own::kOutputs[kIndex].type>(first, results[kIndex]);
    });
  }

  /// Keeps the compiler from moving the epilogue into the branch of a conditional store, where it
  /// could not overlap with other work.
  INLINE void pin() {
    for_each_index<Own::kOutputCount>([&]<int kIndex>() {
      constexpr Type kType = Own::kOutputs[kIndex].type;
#pragma unroll
      for (int i = 0; i < kCount * size_of(kType) / 4; ++i)
        asm volatile("" : "+r"(of[kIndex].words[i]));
    });
    if constexpr (Own::kChecksHalves) asm volatile("" : "+f"(largest[0]));
  }

  /// Of the channels that exist, where the run starts at `channel`.
  INLINE float largest_from(int channel) const {
    const bool is_whole = Own::kChannels % kCount != 0 && channel + kCount <= Own::kChannels;
    return channel >= Own::kChannels ? 0
           : is_whole                ? larger_result<Own>(largest[0], largest[1])
                                     : largest[0];
  }

  /// For a run of a pixel that exists.
  INLINE void check_halves(const Arguments& arguments, int channel) const {
    if constexpr (Own::kChecksHalves) arguments.check_half(largest_from(channel));
  }

  template <class Pixel>
  INLINE void store(const Arguments& arguments, Pixel pixel, int channel) const {
    for_each_index<Own::kOutputCount>([&]<int kIndex>() {
      constexpr View kView = Own::kOutputs[kIndex];
      constexpr int kStoredAs = Own::kStoredAs[kIndex];
      if constexpr (kStoredAs >= 0) {
        i64 offset = offset_of<kView>(pixel);
        // Where it sees how such offsets relate, the compiler splits wide stores into words.
        if constexpr (Own::kOutputCount > 1 && kView.pitch == 0) asm("" : "+l"(offset));
        store_run<kView>(arguments.output(kStoredAs), offset, channel, of[kIndex]);
      }
    });
  }
};

/// Checks all of a thread's runs of kRows pixels at once, which costs less than a check for each.
/// Pixels stay apart, so that one's infinity does not hide another's overflow.
template <int kRows>
struct RowChecks {
  float largest[kRows] = {};

  /// With kExists, the caller knows that the run starts at a channel that exists.
  template <bool kExists, int kCount, class Own>
  INLINE void add(int row, const OutputRuns<kCount, Own>& outputs, int channel) {
    if constexpr (Own::kChecksHalves)
      largest[row] = larger_result<Own>(largest[row], kExists && Own::kChannels % kCount == 0
                                                          ? outputs.largest[0]
                                                          : outputs.largest_from(channel));
  }

  /// Rows whose pixel is -1 do not count.
  INLINE void report(const Arguments& arguments, const int (&pixels)[kRows]) const {
    bool is_found = false;
#pragma unroll
    for (int row = 0; row < kRows; ++row)
      is_found |= pixels[row] >= 0 && overflows_half(largest[row]);
    arguments.report_if(is_found, Fault::overflow);
  }
};

/// The whole epilogue for one run, with tables in channel order, each padded to whole runs. The
/// stage's tables start at entry `first_entry`.
template <int kCount, class Own = Epilogue<0>>
INLINE void finish_run(const Arguments& arguments, unsigned pixel, int channel,
                       const float (&sources)[kCount], const OperandRuns<kCount>& operands,
                       int first_entry = 0) {
  constexpr int kTableLength = ceil_div(Own::kChannels, kCount) * kCount;
  const float* tables = arguments.tables + first_entry;
  OutputRuns<kCount, Own> outputs;
#pragma unroll
  for (int first = 0; first < kCount; first += 4) {
    const TableEntries entries = table_entries<Own>(tables + channel + first, kTableLength);
    outputs.compute_four(
        arguments, first,
        {sources[first], sources[first + 1], sources[first + 2], sources[first + 3]}, entries,
        operands);
  }
  outputs.check_halves(arguments, channel);
  outputs.store(arguments, pixel, channel);
}

/// The same, and loads the operands too.
template <int kCount, class Own = Epilogue<0>>
INLINE void finish_run(const Arguments& arguments, unsigned pixel, int channel,
                       const float (&sources)[kCount], int first_entry = 0) {
  OperandRuns<kCount> operands;
  operands.template load<Own>(arguments, pixel, channel);
  finish_run<kCount, Own>(arguments, pixel, channel, sources, operands, first_entry);
}
