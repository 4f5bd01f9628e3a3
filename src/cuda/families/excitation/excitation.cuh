// Squeeze and excitation. Each block averages its slice of the channels, multiplies that by its
// part of the first matrix, computes its slice's gates, and runs the last epilogue on its part
// of the sample. Blocks meet once at most: those that share out the pixels to add up the averages,
// those that share out the channels to add up the first product.
#include "families/excitation/product.cuh"

static_assert(!kPools || kChannelParts == 1 || kPixelParts == 1);

using Hidden = Epilogue<kPools>;
using Gate = Epilogue<kPools + 1>;

/// Stands in for the stage before the products, if the layer's input holds the averages already.
struct Averaged {
  static constexpr Type kType = kInput.type;
  static constexpr int kTableCount = 0;
};

/// Stands in for the stage after them, if the layer stores the gates as they are.
struct StoreGates : Gate {
  static constexpr int kTableCount = 0;
  static constexpr bool kChecksHalves = false;

  static INLINE float run(float gate, const float*, const float*, const char*, const float*,
                          float* result, int*) {
    *result = gate;
    return 0;
  }
};

using Pooled = Choose<kPools, Epilogue<0>, Averaged>::Result;
using Gated = Choose<kMultiplies, Epilogue<kPools + 2>, StoreGates>::Result;

constexpr int kHiddenQuads = ceil_div(kHidden, 4);

/// Arguments::weights holds one for each slice.
struct Parameters {
  InnerTables<Pooled, kSliceQuads> pooled;
  InnerTables<Hidden, kHiddenQuads> hidden;
  InnerTables<Gate, kSliceQuads> gate;
  Matrix<Pooled::kType, kHiddenQuads, kSliceQuads, kReduceTeam> reduce;
  Matrix<Hidden::kType, kSliceQuads, kHiddenQuads, kExpandTeam> expand;
};
static_assert(sizeof(Parameters) == kParameterBytes);

/// Stands in for the Averages of a layer whose input holds them already.
struct NoAverages {};

struct Shared {
  /// Parameters that do not fit stay in global memory.
  uint4 staged[kStaged ? sizeof(Parameters) / 16 : 1];
  Vector<Pooled::kType, kSliceQuads> pooled;
  Vector<Hidden::kType, kHiddenQuads> hidden;
  float4 gates[kSliceQuads];
  Totals<SumOf<Pooled::kType>, kHiddenQuads, kReduceTeam, kChannelParts> reduced;
  Totals<SumOf<Hidden::kType>, kSliceQuads, kExpandTeam, 1> expanded;
  typename Choose<kPools, Averages, NoAverages>::Result averages;
};
static_assert(sizeof(Shared) <= kSharedBytes);

template <int kCount>
INLINE void start_copy(uint4 (&to)[kCount], const uint4* from) {
#pragma unroll 4
  for (int i = threadIdx.x; i < kCount; i += kThreads) {
#if QFUSE_SM >= 80
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(&to[i])),
                 "l"(from + i)
                 : "memory");
#else
    to[i] = from[i];
#endif
  }
}

INLINE void await_own_copies() {
#if QFUSE_SM >= 80
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

using OutputColumn = Column<volume(kOutputs[0].size), kRun, kLanes, kBatch>;

struct OperandBatch {
  OperandRuns<kRun> at[kBatch];

  INLINE void load(const Arguments& arguments, const OutputColumn& column, int step) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      if (column.has(step + i))
        for_each_index<kOperandCount>([&]<int kIndex>() {
          at[i].of[kIndex] = column.load<kOperands[kIndex]>(arguments.operand(kIndex), step, i);
        });
  }
};

/// Runs the last epilogue down a column. `operands` already holds the start of the thread's
/// first one.
INLINE void apply_gates(const Arguments& arguments, Part part, unsigned index, const float4* gates,
                        OperandBatch& operands) {
  constexpr int kTableLength = kChannelParts * kSlice;
  const OutputColumn column(part, index);
  float4 gate[kRun / 4];
  TableEntries entries[kRun / 4];
#pragma unroll
  for (int quad = 0; quad < kRun / 4; ++quad) {
    gate[quad] = gates[column.run * (kRun / 4) + quad];
#pragma unroll
    for (int t = 0; t < Gated::kTableCount; ++t)
      entries[quad].of[t] = *reinterpret_cast<const float4*>(arguments.tables + t * kTableLength +
                                                             column.channel + 4 * quad);
  }
#pragma unroll 1
  for (int step = 0; step < OutputColumn::kSteps; step += kBatch) {
    if (step > 0 || index != threadIdx.x) operands.load(arguments, column, step);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (!column.has(step + i)) break;
      OutputRuns<kRun, Gated> outputs;
#pragma unroll
      for (int quad = 0; quad < kRun / 4; ++quad)
        outputs.compute_four(arguments, 4 * quad,
                             {gate[quad].x, gate[quad].y, gate[quad].z, gate[quad].w},
                             entries[quad], operands.at[i]);
      outputs.check_halves(arguments, column.channel);
      for_each_index<kOutputCount>([&]<int kIndex>() {
        column.store<kOutputs[kIndex]>(arguments.output(kIndex), step, i, outputs.of[kIndex]);
      });
    }
  }
}

/// A template, so that only the branches for its own kind of `averages` are compiled.
template <class Memory, class Packed = Parameters>
INLINE void excite(const Arguments& arguments, Memory& shared) {
  const Part part;
  const auto* global = reinterpret_cast<const Parameters*>(arguments.weights) + part.channel_part;
  const Packed& parameters = kStaged ? reinterpret_cast<Parameters&>(shared.staged) : *global;
  const int channels = kChannels - part.first_channel();

  const auto summed = Averages::Mine::first(part);
  if constexpr (kStaged) start_copy(shared.staged, reinterpret_cast<const uint4*>(global));
  if constexpr (kPools) shared.averages.open();
  shared.reduced.open();
  await_previous_kernel();

  if constexpr (kPools) {
    shared.averages.sum_columns(arguments, part, summed);
  } else {
    share_among_threads<kSliceQuads>([&](int quad) {
      Run<4> run{};
      if (4 * quad < channels)
        run = load_run<kInput, 4>(arguments.input, offset_of<kInput>(unsigned(part.sample)),
                                  part.first_channel() + 4 * quad);
      shared.pooled.set(quad, run, 4);
    });
  }
  // These arrive while the gates are computed. On a small plane, they are all that there is.
  OperandBatch operands;
  operands.load(arguments, OutputColumn(part, threadIdx.x), 0);
  await_own_copies();
  __syncthreads();

  if constexpr (kPools) {
    shared.averages.divide([&](int quad, const float(&averages)[4]) {
      shared.pooled.set(quad,
                        parameters.pooled.apply(arguments, quad, averages, channels - 4 * quad),
                        channels - 4 * quad);
    });
    __syncthreads();
  }

  shared.reduced.add_up(
      [&](int quad, int member) { return parameters.reduce.share(shared.pooled, quad, member); },
      [&](int quad, const auto& sums) {
        shared.hidden.set(quad,
                          parameters.hidden.apply(arguments, quad, sums.of, kHidden - 4 * quad),
                          kHidden - 4 * quad);
      });
  __syncthreads();

  shared.expanded.add_up(
      [&](int quad, int member) { return parameters.expand.share(shared.hidden, quad, member); },
      [&](int quad, const auto& sums) {
        const Run<4> gate = parameters.gate.apply(arguments, quad, sums.of, channels - 4 * quad);
        shared.gates[quad] = {gate.value<Gate::kType>(0), gate.value<Gate::kType>(1),
                              gate.value<Gate::kType>(2), gate.value<Gate::kType>(3)};
      });
  __syncthreads();

  share_among_threads<OutputColumn::kCount>(
      [&](unsigned index) { apply_gates(arguments, part, index, shared.gates, operands); });
}

extern "C" __global__ __launch_bounds__(kThreads, 1024 / kThreads) void excitation(
    const __grid_constant__ Arguments arguments) {
  extern __shared__ uint4 memory[];
  excite(arguments, *reinterpret_cast<Shared*>(memory));
}
