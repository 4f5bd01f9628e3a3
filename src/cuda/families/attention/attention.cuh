// plan::Attention on mma.sync. A warp keeps its queries and their sums in registers, while the keys
// and values pass through shared memory. kSplits warps share the same queries, each with its own
// part of a stage's keys, and their sums meet in shared memory at the end.
#include "device/fragments/mma_sync.cuh"
#include "families/attention/softmax.cuh"

constexpr Type kType = kInput.type;
constexpr int kWarpQueries = 16 * kQueryTiles, kBlockQueries = kWarps * kWarpQueries;
constexpr int kStageKeys = kSplits * kWarpKeys, kSteps = ceil_div(kKeyCount, kStageKeys);

// Rows of an odd number of pieces have no bank conflicts.
constexpr int kKeyPitch = 2 * kPaddedHead + 16, kValuePitch = 2 * kPaddedValueHead + 16;
constexpr int kStageBytes = kStageKeys * (kKeyPitch + kValuePitch);
/// In floats. A row's RunningSoftmax follows its sums.
constexpr int kSumPitch = kPaddedValueHead + 8;

extern __shared__ __align__(16) char shared[];

INLINE char* keys_of_step(int step) {
  return shared + kBlockQueries * kKeyPitch + step % 2 * kStageBytes;
}
INLINE char* values_of_step(int step) { return keys_of_step(step) + kStageKeys * kKeyPitch; }

INLINE float* sums_of(int split, int query) {
  return reinterpret_cast<float*>(shared) + (split * kBlockQueries + query) * kSumPitch;
}
INLINE RunningSoftmax& softmax_of(int split, int query) {
  return *reinterpret_cast<RunningSoftmax*>(sums_of(split, query) + kPaddedValueHead);
}

/// Starts to copy kRows tokens from `first` on, with zeros for all that the tensor lacks.
template <View kView, int kRows, int kPitch>
INLINE void fetch_tokens(char* to, const void* tensor, const Element& first) {
  using Piece = typename Choose<kPieceBytes == 16, uint4,
                                typename Choose<kPieceBytes == 8, uint2, unsigned>::Result>::Result;
  constexpr int kInRow = (kPitch - 16) / kPieceBytes, kPieces = kRows * kInRow;
  const char* corner = static_cast<const char*>(tensor) + 2 * offset_of<kView>(first);
  const int rows = kView.size.h - first.along[kHeightAxis];
#pragma unroll
  for (int round = 0; round < ceil_div(kPieces, kThreads); ++round) {
    const unsigned piece = round * kThreads + threadIdx.x;
    if (kPieces % kThreads != 0 && piece >= kPieces) break;
    const int row = piece / kInRow, byte = piece % kInRow * kPieceBytes;
    const bool exists = row < rows && byte < 2 * kView.size.w;
    const char* from = exists ? corner + row * (2 * kView.height_stride) + byte : corner;
    char* place = to + row * kPitch + byte;
    if constexpr (QFUSE_SM >= 80)
      copy_with_zeros<kPieceBytes>(place, from, exists ? kPieceBytes : 0);
    else
      *reinterpret_cast<Piece*>(place) = exists ? *reinterpret_cast<const Piece*>(from) : Piece{};
  }
}

INLINE void fetch_step(const Arguments& arguments, const Element& head, int step) {
  const Element first = token(head, step * kStageKeys);
  fetch_tokens<kKeys, kStageKeys, kKeyPitch>(keys_of_step(step), arguments.operand(0), first);
  fetch_tokens<kValues, kStageKeys, kValuePitch>(values_of_step(step), arguments.operand(1), first);
  commit_copies();
}

/// Of each tile of 16 queries, a thread has rows lane / 4 and 8 more. Of each 8 keys or columns, it
/// has two from lane % 4 * 2 on.
class Warp {
 public:
  INLINE Warp() {
#pragma unroll
    for (int tile = 0; tile < kQueryTiles; ++tile)
#pragma unroll
      for (int i = 0; i < kPaddedHead / 16; ++i)
        queries_[tile][i] = load_matrices(
            shared + (first_row_ + 16 * tile + lane_ % 16) * kKeyPitch + 32 * i + lane_ / 16 * 16);
  }

  INLINE void attend(const Scorer& scorer, int step) {
    const int first_query = scorer.head.along[kHeightAxis] + first_row_;
    const int first_key = step * kStageKeys + split_ * kWarpKeys;
    if (first_query >= kQueryCount || first_key >= kKeyCount) return;
    Scores scores = {};
    multiply_keys(keys_of_step(step) + split_ * kWarpKeys * kKeyPitch, scores);
    const int own_key = first_key + lane_ % 4 * 2;
    for_each_score(scores, [&](float& score, int row, int key) {
      score = scorer(score, first_query + lane_ / 4 + 8 * row, own_key + key);
    });
    if (kKeyCount % kWarpKeys != 0 && first_key + kWarpKeys > kKeyCount)
      for_each_score(scores, [&](float& score, int, int key) {
        if (own_key + key >= kKeyCount) score = -infinity();
      });
    exponentiate(scores);
    add_values(values_of_step(step) + split_ * kWarpKeys * kValuePitch, scores);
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
  using Scores = float[kQueryTiles][kWarpKeys / 8][4];

  INLINE static void for_each_score(Scores& scores, auto use) {
#pragma unroll
    for (int row = 0; row < kRows; ++row)
#pragma unroll
      for (int i = 0; i < kWarpKeys / 4; ++i)
        use(scores[row / 2][i / 2][row % 2 * 2 + i % 2], row, i / 2 * 8 + i % 2);
  }

  INLINE void multiply_keys(const char* keys, Scores& scores) const {
    const char* own = keys + (lane_ % 8 + lane_ / 16 * 8) * kKeyPitch + lane_ / 8 % 2 * 16;
#pragma unroll
    for (int i = 0; i < kPaddedHead / 16; ++i)
#pragma unroll
      for (int group = 0; group < kWarpKeys / 16; ++group) {
        const uint4 x = load_matrices(own + 16 * group * kKeyPitch + 32 * i);
#pragma unroll
        for (int tile = 0; tile < kQueryTiles; ++tile) {
          multiply_matrices<kType>(scores[tile][2 * group], queries_[tile][i], {x.x, x.y});
          multiply_matrices<kType>(scores[tile][2 * group + 1], queries_[tile][i], {x.z, x.w});
        }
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
      for (int i = 0; kSteps > 1 && i < kPaddedValueHead / 4; ++i)
        sums_[row / 2][i / 2][row % 2 * 2 + i % 2] *= factor;
    }
    for_each_score(scores, [&](float& score, int row, int) {
      score = softmax_[row].term(score);
      softmax_[row].sum += score;
    });
  }

  /// The sums of one product lie as the next one wants its left side.
  INLINE void add_values(const char* values, const Scores& terms) {
    const char* own = values + lane_ % 16 * kValuePitch + lane_ / 16 * 16;
#pragma unroll
    for (int group = 0; group < kWarpKeys / 16; ++group) {
      uint4 weights[kQueryTiles];
#pragma unroll
      for (int tile = 0; tile < kQueryTiles; ++tile) {
        const float *left = terms[tile][2 * group], *right = terms[tile][2 * group + 1];
        weights[tile] = {pack_halves<kType>(left[0], left[1]), pack_halves<kType>(left[2], left[3]),
                         pack_halves<kType>(right[0], right[1]),
                         pack_halves<kType>(right[2], right[3])};
      }
#pragma unroll
      for (int i = 0; i < kPaddedValueHead / 16; ++i) {
        const uint4 x = load_transposed_matrices(own + 16 * group * kValuePitch + 32 * i);
#pragma unroll
        for (int tile = 0; tile < kQueryTiles; ++tile) {
          multiply_matrices<kType>(sums_[tile][2 * i], weights[tile], {x.x, x.y});
          multiply_matrices<kType>(sums_[tile][2 * i + 1], weights[tile], {x.z, x.w});
        }
      }
    }
  }

  const int lane_ = threadIdx.x % 32;
  const int first_row_ = threadIdx.x / 32 % kWarps * kWarpQueries;
  const int split_ = kSplits > 1 ? threadIdx.x / (32 * kWarps) : 0;
  uint4 queries_[kQueryTiles][kPaddedHead / 16];
  float sums_[kQueryTiles][kPaddedValueHead / 8][4] = {};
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
  fetch_tokens<kInput, kBlockQueries, kKeyPitch>(shared, arguments.input, scorer.head);
  fetch_step(arguments, scorer.head, 0);
  await_copies<0>();
  __syncthreads();

  Warp warp;
#pragma unroll 1
  for (int step = 0; step < kSteps; ++step) {
    if (step + 1 < kSteps) fetch_step(arguments, scorer.head, step + 1);
    warp.attend(scorer, step);
    await_copies<0>();
    __syncthreads();
  }
  warp.publish();
  __syncthreads();
  finish_queries(arguments, scorer.head);
}
