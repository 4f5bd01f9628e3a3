// Elementwise stages on a few coordinates, perhaps after an expectation over bins. A thread takes
// one element through all of them, and computes each expectation that it needs.
//
// Reads<i> describes the input of stage i, and then its operands:
//   kFrom        where each comes from
//   kIndices     the layer's operand (-1 is its input), or the number of an earlier result
//   kOffsets     of a view of the expectation, its first element
// It also has the number of the stage's first result, and of its first entry among the tables.
#include "device/common/elements.cuh"

enum class From { memory, result, expectation };

/// What memory would hold.
template <Type kType>
INLINE float as_stored(float x) {
  Run<4> run;
  run.set_four<kType>(0, {x, 0, 0, 0});
  return run.value<kType>(0);
}

/// The first stage's result for the pixel whose result would lie at `offset`.
template <class Own>
INLINE float expectation_at(const Arguments& arguments, i64 offset) {
  constexpr View kResult = Own::kOutputs[0];
  constexpr int kBins = kInput.channels, kRun = size_of(kInput.type) == 4 ? 4 : 8;
  const float2 decoding = *reinterpret_cast<const float2*>(arguments.weights);
  const i64 pixel = offset_of<kInput>(unsigned(offset / kResult.pitch));
  float scores[kBins], most = -infinity();
#pragma unroll
  for (int first = 0; first < kBins; first += kRun) {
    const Run<kRun> run = load_run<kInput, kRun>(arguments.input, pixel, first);
#pragma unroll
    for (int bin = first; bin < smaller(first + kRun, kBins); ++bin) {
      const float x = run.template value<kInput.type>(bin - first);
      scores[bin] = is_quantized(kInput.type) ? (x - decoding.y) * decoding.x : x;
      most = fmaxf(most, scores[bin]);
    }
  }
  float sum = 0, moment = 0, result;
#pragma unroll
  for (int bin = 0; bin < kBins; ++bin) {
    const float power = fast_exp2((scores[bin] - (isinf(most) ? 0 : most)) * kLog2E);
    sum += power;
    moment = fmaf(power, bin, moment);
  }
  arguments.check_half(
      arguments.run<Own>(moment * __frcp_rn(sum), arguments.tables, nullptr, &result));
  return as_stored<kResult.type>(result);
}

struct Decoder {
  const Arguments& arguments;
  const Element at;
  float results[kResultCount];

  template <class Stage, int kRead, View kView>
  INLINE float read() const {
    constexpr From kFrom = From(Stage::kFrom[kRead]);
    constexpr int kIndex = Stage::kIndices[kRead];
    constexpr Stride kOffset = Stage::kOffsets[kRead];
    if constexpr (kFrom == From::expectation)
      return expectation_at<Epilogue<kIndex>>(arguments, kOffset + offset_of<kView>(at));
    else if constexpr (kFrom == From::result)
      return results[kIndex];
    else
      return load_float<kView>(kIndex < 0 ? arguments.input : arguments.operand(kIndex), at);
  }

  template <class Own, class Stage = Reads<Own::kStage>>
  INLINE void compute() {
    float table[at_least_one(Own::kTableCount)], operands[at_least_one(Own::kOperandCount)];
#pragma unroll
    for (int t = 0; t < Own::kTableCount; ++t)
      table[t] = arguments.tables[Stage::kFirstEntry + t * Own::kChannels + at.along[kChannelAxis]];
    for_each_index<Own::kOperandCount>([&]<int kIndex>() {
      operands[kIndex] = read<Stage, kIndex + 1, Own::kOperands[kIndex]>();
    });
    float* own = results + Stage::kFirstResult;
    arguments.check_half(arguments.run<Own>(read<Stage, 0, Stage::kInput>(), table, operands, own));
    for_each_index<Own::kOutputCount>(
        [&]<int kIndex>() { own[kIndex] = as_stored<Own::kOutputs[kIndex].type>(own[kIndex]); });
  }

  template <class Own>
  INLINE void store() const {
    for_each_index<Own::kOutputCount>([&]<int kIndex>() {
      constexpr int kStoredAs = Own::kStoredAs[kIndex];
      if constexpr (kStoredAs >= 0)
        store_float<Own::kOutputs[kIndex]>(arguments.output(kStoredAs), at,
                                           results[Reads<Own::kStage>::kFirstResult + kIndex]);
    });
  }
};

extern "C" __global__ __launch_bounds__(kThreads) void box_decode(
    const __grid_constant__ Arguments arguments) {
  Decoder decoder{arguments, element_of<extents_of(kOutputs[0]), true>(u64(blockIdx.x) * kThreads +
                                                                       threadIdx.x)};
  await_previous_kernel();
  if (decoder.at.along[0] >= arguments.samples) return;
  // A store between the stages would keep their loads from overlapping.
  constexpr int kCount = kStageCount - kFirstStage;
  for_each_index<kCount>([&]<int kIndex>() { decoder.compute<Epilogue<kFirstStage + kIndex>>(); });
  for_each_index<kCount>([&]<int kIndex>() { decoder.store<Epilogue<kFirstStage + kIndex>>(); });
}
