// A depthwise convolution, which the depthwise and separable families share.
//
// A block has one tile of the plane and one slice of the filters. Its threads stand in kBands bands
// of kAcross teams; each thread of a team makes four filters of the team's kRows x kColumns pixels.
// The block sweeps through kDepth output planes while the next input planes arrive in a ring. An
// input plane is read once, into the sums of all the output planes that it touches. Where the
// window has no depth, the sweep runs on through the batch.
#pragma once

#include "device/common/epilogue.cuh"
#include "device/sweep/taps.cuh"

/// The outputs of a block.
template <class Shape>
struct BlockOutputs {
  static constexpr Window kWindow = Shape::kWindow;
  static constexpr int kDepth = Shape::kDepth;

  int first_filter, top, left;
  int sample, first_plane, planes;

  INLINE explicit BlockOutputs(int samples)
      : first_filter(blockIdx.x % Shape::kSlices * Shape::kSlice) {
    const Position tile = position_of(blockIdx.x / Shape::kSlices, Shape::kTiles);
    top = tile.h * Shape::kTileHeight, left = tile.w * Shape::kTileWidth;
    if constexpr (Shape::kThroughSamples) {
      first_plane = (tile.sample * Shape::kTiles.d + tile.d) * kDepth;
      planes = kDepth == 1 ? 1 : min(kDepth, samples * kWindow.output.d - first_plane);
    } else {
      sample = tile.sample, first_plane = tile.d * kDepth;
      planes = min(kDepth, kWindow.output.d - first_plane);
    }
  }

  INLINE Position output_corner(int plane) const {
    if constexpr (!Shape::kThroughSamples) return {sample, first_plane + plane, top, left};
    const unsigned index = first_plane + plane;
    return {int(index / kWindow.output.d), int(index % kWindow.output.d), top, left};
  }

  INLINE Position input_corner(int plane) const {
    Position corner = tap_position(kWindow, output_corner(Shape::kThroughSamples ? plane : 0), 0);
    if constexpr (!Shape::kThroughSamples) corner.d += plane;
    return corner;
  }
};

template <class Shape>
struct PlaneSweep {
  using Weights = TapWeights<Shape>;
  using Partial = PartialOf<Shape>;
  static constexpr Spatial kKernel = Shape::kKernel, kStride = Shape::kStride,
                           kDilation = Shape::kDilation;
  static constexpr int kRows = Shape::kRows, kColumns = Shape::kColumns, kSlice = Shape::kSlice;
  static constexpr int kStages = Shape::kStages;
  static constexpr bool kDiagonal = Shape::kDiagonal;

  static constexpr int kDepthReach = (kKernel.d - 1) * kDilation.d;
  static constexpr int kLivePlanes = kDepthReach / kStride.d + 1;
  static constexpr int kSharedBytes = kStages * Shape::stage_bytes() + Weights::kSharedBytes;

  /// The constants lie at the start of Arguments::weights, as rows of kPaddedFilters words: the
  /// weights' slots, the sums' initial values, with kChannelZeroPoints a row that starts with a
  /// pixel of padding, then the epilogue's tables.
  static constexpr int kInitialRow = Weights::kSlots, kPaddingRow = kInitialRow + 1;
  static constexpr int kFirstTableRow = kPaddingRow + Shape::kChannelZeroPoints;

  const Arguments& arguments;
  char* const stages;
  const BlockOutputs<Shape> block{arguments.samples};

  /// This thread's place in the block's slice and tile. On the tensor cores all lanes of a warp
  /// take part, so its spare teams repeat the last one's work.
  static constexpr unsigned kTeams = Shape::kBands * Shape::kAcross;
  const int first_team =
      kDiagonal ? threadIdx.x / 32 / at_least_one(kSlice / 16) * 8 : threadIdx.x / (kSlice / 4);
  const int team = kDiagonal ? min(first_team + threadIdx.x % 32 / 4, kTeams - 1) : first_team;
  const int lane_filter =
      kDiagonal ? threadIdx.x / 32 % at_least_one(kSlice / 16) * 16 + threadIdx.x % 4 * 4
                : threadIdx.x % (kSlice / 4) * 4;
  const int top = Shape::kBands > 1 ? unsigned(team) / Shape::kAcross* kRows : 0;
  const int left = unsigned(team) % Shape::kAcross * kColumns;
  const int filter = block.first_filter + lane_filter;
  const bool works = (Shape::kThreads == Shape::kWorkers || first_team < int(kTeams)) &&
                     (Shape::kFilters % kSlice == 0 || filter < Shape::kFilters);

  const Weights weights{arguments.weights, stages + kStages* Shape::stage_bytes(),
                        block.first_filter, lane_filter};

  /// This thread's four entries of a row of the constants.
  template <class Four>
  INLINE Four constants(int row) const {
    return *reinterpret_cast<const Four*>(arguments.weights + 4 * filter +
                                          i64(4 * row) * Shape::kPaddedFilters);
  }

  /// Hands this thread's sums to `emit(plane, row, column, sources)`, each row as soon as it is
  /// whole. A plane before the first is garbage. All threads then call `after(plane)`.
  template <class Emit, class After>
  INLINE void run(Emit emit, After after) const {
    struct alignas(16) Four {
      Partial of[4];
    };
    const Four initial = Shape::kPadsWithZeros ? Four{} : constants<Four>(kInitialRow);
    Partial sums[kLivePlanes][kRows][kColumns][4];  // The newest plane first.
    const auto start_plane = [&] {
#pragma unroll
      for (int age = kLivePlanes - 1; age >= 0; --age)
#pragma unroll
        for (int i = 0; i < kRows * kColumns * 4; ++i) {
          const int row = i / (kColumns * 4), column = i / 4 % kColumns;
          sums[age][row][column][i % 4] =
              age > 0 ? sums[age - 1][row][column][i % 4] : initial.of[i % 4];
        }
    };
#pragma unroll
    for (int age = 0; age < kLivePlanes; ++age) start_plane();

    // A round starts one output plane. Planes of zeros before and after the input add nothing.
    constexpr bool kSkipsPlanes = Shape::kPadsWithZeros && kLivePlanes > 1;
    const Position corner = block.input_corner(0);
    const int skipped = kSkipsPlanes ? min(max(-corner.d, 0) / kStride.d, kLivePlanes - 1) : 0;
    const int rounds = block.planes + kLivePlanes - 1;
    const int busy_rounds =
        kSkipsPlanes ? min(rounds, ceil_div(Shape::kWindow.input.d - corner.d, kStride.d)) : rounds;
    const int input_planes =
        min(busy_rounds * kStride.d, (block.planes - 1) * kStride.d + kDepthReach + 1);

    HaloLoader<Shape> loader(stages, corner, block.first_filter,
                             arguments.weights + i64(4 * kPaddingRow) * Shape::kPaddedFilters);
    const auto start_loading = [&](unsigned plane) {
      if (plane < input_planes)
        loader.load(plane % kStages * Shape::stage_bytes(), arguments.input,
                    block.input_corner(plane));
      commit_copies();
    };
    const unsigned window =
        kept(shared_address(stages) + top * kStride.h * Shape::kRowBytes +
             left / kColumns * Shape::kGroupBytes + lane_filter * Shape::kElementBytes);
    constexpr int kAhead = at_least_one(kStages - 1);
    // The compiler would put the addresses off until after a wait that has no branch around it.
    if (arguments.samples > 0) await_previous_kernel();
#pragma unroll 1
    for (int plane = 0; plane < kAhead; ++plane) start_loading(skipped * kStride.d + plane);

    int round = skipped;
    const auto emit_row = [&](int row) {
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        const Partial* sum = sums[kLivePlanes - 1][row][column];
        emit(round - (kLivePlanes - 1), row, column,
             {float(sum[0]), float(sum[1]), float(sum[2]), float(sum[3])});
      }
    };
#pragma unroll 1
    for (; round < busy_rounds; ++round) {
      for_each_index<kStride.d>([&]<int kPhase>() {
        const unsigned plane = round * kStride.d + kPhase;
        constexpr int kLastPhase = kDepthReach % kStride.d;
        if (kPhase > kLastPhase && plane >= input_planes) return;
        await_copies<kAhead - 1>();
        loader.land(plane % kStages * Shape::stage_bytes());
        __syncthreads();  // This plane has arrived, and the stage of the one before it is free.
        if constexpr (kStages > 1) start_loading(plane + kAhead);
        if (!works) return;
        add_plane<kPhase>(sums, shared_pointer(window + plane % kStages * Shape::stage_bytes()),
                          [&](int row) {
                            if constexpr (kPhase == kLastPhase) emit_row(row);
                          });
      });
      after(round - (kLivePlanes - 1));
      start_plane();
    }
#pragma unroll 1
    for (; kSkipsPlanes && round < rounds; ++round) {
      await_copies<0>();
      __syncthreads();
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        if (works) emit_row(row);
      after(round - (kLivePlanes - 1));
      start_plane();
    }
  }

 private:
  /// Adds an input plane that lies kPhase planes after the start of the newest output's window.
  template <int kPhase, class RowDone>
  INLINE void add_plane(Partial (&sums)[kLivePlanes][kRows][kColumns][4], const char* window,
                        RowDone row_done) const {
#pragma unroll
    for (int input_row = 0; input_row < Shape::rows_under(kRows); ++input_row) {
      const typename Choose<kDiagonal, DiagonalRow<Shape>, InputRow<Shape>>::Result pixels(
          window + input_row * Shape::kRowBytes);
      // The oldest sums go first, so that each plane can move into the registers of the next older.
#pragma unroll
      for (int tap_row = kKernel.d * kKernel.h - 1; tap_row >= 0; --tap_row) {
        const int deep = tap_row / kKernel.h * kDilation.d;
        const int start = input_row - tap_row % kKernel.h * kDilation.h;
        if (deep % kStride.d == kPhase && start >= 0 && start % kStride.h == 0 &&
            start / kStride.h < kRows)
          pixels.add_to(sums[deep / kStride.d][start / kStride.h], weights, tap_row);
      }
      const int start = input_row - (kKernel.h - 1) * kDilation.h;
      if (start >= 0 && start % kStride.h == 0) row_done(start / kStride.h);
    }
  }
};
