// plan::Attention on tensor cores. A warp keeps its queries and their sums in registers, while the
// keys and values pass through shared memory. kSplits warps share the same queries, each with its
// own part of a stage's keys, and their sums meet in shared memory at the end.
#include "families/attention/products.cuh"

constexpr int kWarpQueries = 16 * kQueryTiles, kBlockQueries = kWarps * kWarpQueries;
/// In floats. A row's RunningSoftmax follows its sums.
constexpr int kSumPitch = kPaddedValueHead + 8;

struct Tokens {
  TokenTile<kBlockQueries, kPaddedHead> queries;
  struct {
    KeyTile keys;
    ValueTile values;
  } stages[kStages];
};
static_assert(sizeof(Tokens) <= kSharedBytes);

/// The tokens at first, and the sums at the end.
extern __shared__ __align__(1024) char shared[];

INLINE Tokens& tokens() { return *reinterpret_cast<Tokens*>(shared); }

INLINE float* sums_of(int split, int query) {
  return reinterpret_cast<float*>(shared) + (split * kBlockQueries + query) * kSumPitch;
}
INLINE RunningSoftmax& softmax_of(int split, int query) {
  return *reinterpret_cast<RunningSoftmax*>(sums_of(split, query) + kPaddedValueHead);
}

INLINE void fetch_step(const Arguments& arguments, const Element& head, int step) {
  const Element first = token(head, step * kStageKeys);
  tokens().stages[step % 2].keys.fetch<kKeys>(arguments.operand(0), first);
  tokens().stages[step % 2].values.fetch<kValues>(arguments.operand(1), first);
  commit_copies();
}

INLINE void await_step() {
  await_copies<0>();
  Products::publish_copies();
  __syncthreads();
}

/// Of each tile of 16 queries, a thread has rows lane / 4 and 8 more. Of each 8 keys or columns, it
/// has two from lane % 4 * 2 on.
class Warp {
 public:
  INLINE Warp() {
    const unsigned own = tokens().queries.place_of(first_row_ + lane_ % 16, lane_ / 16 * 16);
#pragma unroll
    for (int tile = 0; tile < kQueryTiles; ++tile)
#pragma unroll
      for (int i = 0; i < kPaddedHead / 16; ++i)
        queries_[tile][i] = load_matrices(tokens().queries.moved(own, 16 * tile, 32 * i));
  }

  INLINE void attend(const Scorer& scorer, int step) {
    const int first_query = scorer.head.along[kHeightAxis] + first_row_;
    const int first_key = step * kStageKeys + split_ * kWarpKeys;
    const int rows_before = warp_ % Products::kWarpsTogether * kWarpQueries;
    if (first_query - rows_before >= kQueryCount || first_key >= kKeyCount) return;
    const auto& stage = tokens().stages[step % 2];
    Scores scores = {};
    Products::score(scores, queries_, stage.keys, split_ * kWarpKeys);
    Weights weights = {};
    // A warp without queries still has a part in its group's products.
    if (first_query < kQueryCount) weigh(scores, scorer, first_query, first_key, weights);
    Products::add(sums_, weights, stage.values, split_ * kWarpKeys);
  }

  /// The stages must be done with.
  INLINE void publish() {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int query = first_row_ + lane_ / 4 + 8 * row;
      float& sum = softmax_[row].sum;
      sum += __shfl_xor_sync(~0u, sum, 1);
      sum += __shfl_xor_sync(~0u, sum, 2);
      if (lane_ % 4 == 0) softmax_of(split_, query) = softmax_[row];
#pragma unroll
      for (int i = 0; i < kPaddedValueHead / 8; ++i) {
        const float* pair = sums_[row / 2][i] + row % 2 * 2;
        reinterpret_cast<float2*>(sums_of(split_, query))[4 * i + lane_ % 4] = {pair[0], pair[1]};
      }
    }
  }

 private:
  static constexpr int kRows = 2 * kQueryTiles;

  INLINE static void for_each_score(Scores& scores, auto use) {
#pragma unroll
    for (int row = 0; row < kRows; ++row)
#pragma unroll
      for (int i = 0; i < kWarpKeys / 4; ++i)
        use(scores[row / 2][i / 2][row % 2 * 2 + i % 2], row, i / 2 * 8 + i % 2);
  }

  /// The sums of one product lie as the next one wants its left side.
  INLINE void weigh(Scores& scores, const Scorer& scorer, int first_query, int first_key,
                    Weights& weights) {
    const int own_key = first_key + lane_ % 4 * 2;
    for_each_score(scores, [&](float& score, int row, int key) {
      score = scorer(score, first_query + lane_ / 4 + 8 * row, own_key + key);
    });
    if (!is_always_multiple(kKeyCount, kWarpKeys) && first_key + kWarpKeys > kKeyCount)
      for_each_score(scores, [&](float& score, int, int key) {
        // Only the last keys of a step can be missing.
        const bool may_lack = !is_fixed(kKeyCount) || key + 6 >= kKeyCount % kWarpKeys;
        if (may_lack && own_key + key >= kKeyCount) score = -infinity();
      });
    exponentiate(scores);
#pragma unroll
    for (int tile = 0; tile < kQueryTiles; ++tile)
#pragma unroll
      for (int group = 0; group < kWarpKeys / 16; ++group) {
        const float *left = scores[tile][2 * group], *right = scores[tile][2 * group + 1];
        weights[tile][group] = {
            pack_halves<kType>(left[0], left[1]), pack_halves<kType>(left[2], left[3]),
            pack_halves<kType>(right[0], right[1]), pack_halves<kType>(right[2], right[3])};
      }
  }

  /// Each thread adds up only its own terms.
  INLINE void exponentiate(Scores& scores) {
    float largest[kRows];
#pragma unroll
    for (float& value : largest) value = -infinity();
    for_each_score(scores,
                   [&](float score, int row, int) { largest[row] = fmaxf(largest[row], score); });
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float pair = fmaxf(largest[row], __shfl_xor_sync(~0u, largest[row], 1));
      const float factor = softmax_[row].raise(fmaxf(pair, __shfl_xor_sync(~0u, pair, 2)));
#pragma unroll
      for (int i = 0; kStages > 1 && i < kPaddedValueHead / 4; ++i)
        sums_[row / 2][i / 2][row % 2 * 2 + i % 2] *= factor;
    }
    for_each_score(scores, [&](float& score, int row, int) {
      score = softmax_[row].term(score);
      softmax_[row].sum += score;
    });
  }

  const int lane_ = threadIdx.x % 32;
  const unsigned warp_ = warp_index();
  const int first_row_ = warp_ % kWarps * kWarpQueries;
  const int split_ = kSplits > 1 ? warp_ / kWarps : 0;
  Queries queries_;
  Sums sums_ = {};
  RunningSoftmax softmax_[kRows];
};

/// Joins the splits. A thread takes kRun neighbours, which it can store at once.
INLINE void finish_queries(const Arguments& arguments, const Element& first) {
  constexpr int kRun = kValueHead % 8 == 0 ? 8 : kValueHead % 4 == 0 ? 4 : 2;
  constexpr int kRuns = kValueHead / kRun;
  const int queries = min(kBlockQueries, kQueryCount - first.along[kHeightAxis]);
  for (unsigned item = threadIdx.x; item < queries * kRuns; item += kThreads) {
    const int query = item / kRuns, column = item % kRuns * kRun;
    RunningSoftmax all;
#pragma unroll
    for (int split = 0; split < kSplits; ++split)
      all.largest = fmaxf(all.largest, softmax_of(split, query).largest);
    float results[kRun] = {};
#pragma unroll
    for (int split = 0; split < kSplits; ++split) {
      const RunningSoftmax part = softmax_of(split, query);
      const float factor = kSplits > 1 ? all.term(part.largest) : 1;
      all.sum = fmaf(part.sum, factor, all.sum);
      unsigned words[kRun];
      load_words<4 * kRun, smaller(4 * kRun, 16)>(sums_of(split, query) + column, words);
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        results[i] = fmaf(__uint_as_float(words[i]), factor, results[i]);
    }
#pragma unroll
    for (float& result : results) result = all.normalized(result);
    finish_along_width<kOwnOperands>(
        arguments, token(first, first.along[kHeightAxis] + query, column), results);
  }
}

extern "C" __global__ __launch_bounds__(kThreads, kResidentBlocks) void attention(
    const __grid_constant__ Arguments arguments) {
  const Scorer scorer{arguments, first_query<kBlockQueries>()};
  await_previous_kernel();
  tokens().queries.fetch<kInput>(arguments.input, scorer.head);
  fetch_step(arguments, scorer.head, 0);
  await_step();

  Warp warp;
  const int steps = ceil_div(kKeyCount, kStageKeys);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    if (step + 1 < steps) fetch_step(arguments, scorer.head, step + 1);
    warp.attend(scorer, step);
    await_step();
  }
  warp.publish();
  __syncthreads();
  finish_queries(arguments, scorer.head);
}
