// plan::Reduction. A team of threads passes over its row up to three times: for the maximum or the
// mean, for the sum that builds on that, and to write. Only the first pass goes to memory.
//
// Threads move runs of channels. Where rows do not run along the channels, a team therefore works
// on kRun rows at once.
#include "device/common/epilogue.cuh"
#include "families/reduction/kinds.cuh"

constexpr bool kHasParts = kKind == Kind::mean_and_gain;
constexpr int kRuns = ceil_div(kInput.channels, kRun);
constexpr int kRunsInRow = kAlongChannels ? kRuns : 1;
constexpr int kTeams = kThreads / kTeam;

constexpr int row_items() { return kRunsInRow * volume(kRowPixels); }
constexpr i64 row_length() {
  return i64(kAlongChannels ? kInput.channels : 1) * volume(kRowPixels);
}

/// What the weights hold.
struct Parameters {
  float scale, zero_point, epsilon;
};

/// One number for each of a team's rows.
struct Totals {
  static constexpr int kCount = kAlongChannels ? 1 : kRun;
  float of[kCount];

  /// For a channel of a run.
  INLINE float operator[](int i) const { return of[i % kCount]; }
};

struct Sum {
  INLINE static float identity() { return 0; }
  INLINE static float of(float a, float b) { return a + b; }
};
struct Product {
  INLINE static float identity() { return 1; }
  INLINE static float of(float a, float b) { return a * b; }
};
struct Maximum {
  INLINE static float identity() { return -infinity(); }
  INLINE static float of(float a, float b) { return fmaxf(a, b); }
};
struct Minimum {
  INLINE static float identity() { return infinity(); }
  INLINE static float of(float a, float b) { return fminf(a, b); }
};

/// Where a run starts.
struct Place {
  Position at;
  int channel;

  /// Neighbouring indices are neighbours in memory.
  template <int kRunCount, Spatial kSize>
  INLINE static Place numbered(auto index) {
    const unsigned pixels = is_always(kInput.channel_stride, 1) ? 1 : volume(kSize);
    const auto in_sample = decltype(index)(pixels) * kRunCount;
    return {position_of(index / in_sample * pixels + index % pixels, kSize),
            int(index / pixels % kRunCount * kRun)};
  }

  INLINE Place operator+(const Place& step) const {
    return {{at.sample, at.d + step.at.d, at.h + step.at.h, at.w + step.at.w},
            channel + step.channel};
  }

  INLINE unsigned output_pixel() const { return pixel_at(at, kOutputs[0].size); }
};

/// One element, as a term of a fold sees it.
struct Term {
  float x;
  float second;  ///< The operand's element, if the row is made of parts.
  int i;         ///< In its run.
  int index;     ///< In its row, if that has one axis.
};

__shared__ float exchange[Totals::kCount][kThreads];

class Team {
 public:
  INLINE explicit Team(const Arguments& arguments)
      : arguments_(arguments),
        parameters_(*reinterpret_cast<const Parameters*>(arguments.weights)),
        member_(kTeamInside ? threadIdx.x % kTeam : threadIdx.x / kTeams) {
    constexpr int kRunsAcross = kRuns / kRunsInRow;
    const u64 teams = u64(arguments.samples) * (i64(volume(kPlaces)) * kRunsAcross);
    const u64 team =
        u64(blockIdx.x) * kTeams + (kTeamInside ? threadIdx.x / kTeam : threadIdx.x % kTeams);
    // A spare team repeats the last one's loads, so that every thread reaches the barriers.
    exists_ = team < teams;
    origin_ = Place::numbered<kRunsAcross, kPlaces>(min(team, teams - 1));
  }

  /// Moments that a convolution has gathered can round to a variance below 0.
  INLINE float gain(float variance) const {
    return rsqrtf((variance < 0 ? 0 : variance) + parameters_.epsilon);
  }

  /// Combines value(Term) over each row. All members get the same bits.
  template <class Combine>
  INLINE Totals fold(auto value) const {
    Totals totals;
#pragma unroll
    for (float& total : totals.of) total = Combine::identity();
    for_each_run([&](const Place& place, const Term(&terms)[kRun]) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        float& total = totals.of[i % Totals::kCount];
        if (kInput.channels % kRun == 0 || place.channel + i < kInput.channels)
          total = Combine::of(total, value(terms[i]));
      }
    });
    share<Combine>(totals);
    return totals;
  }

  /// The mean of each row and the sum of its squared deviations, from one pass over a row that is
  /// too long to stay in the cache. Each member measures from its own first element, so that little
  /// cancels even where the mean is far from 0.
  INLINE void moments_of_channels(Totals& means, Totals& squares) const {
    Totals firsts{}, sums{};
    squares = {};
    float count = 0;
    for_each_run([&](const Place&, const Term(&terms)[kRun]) {
#pragma unroll
      for (int i = 0; i < Totals::kCount; ++i) {
        if (count == 0) firsts.of[i] = terms[i].x;
        const float distance = terms[i].x - firsts[i];
        sums.of[i] += distance;
        squares.of[i] = fmaf(distance, distance, squares[i]);
      }
      ++count;
    });
#pragma unroll
    for (int i = 0; i < Totals::kCount; ++i) means.of[i] = fmaf(count, firsts[i], sums[i]);
    share<Sum>(means);
#pragma unroll
    for (int i = 0; i < Totals::kCount; ++i) {
      means.of[i] = __fdiv_rn(means[i], row_length());
      const float shift = firsts[i] - means[i];
      squares.of[i] += shift * fmaf(count, shift, 2 * sums[i]);
    }
    share<Sum>(squares);
  }

  /// value(Term) is the epilogue's source for each element.
  INLINE void finish_elements(auto value) const {
    if (!exists_) return;
    for_each_run([&](const Place& place, const Term(&terms)[kRun]) {
      float sources[kRun];
#pragma unroll
      for (int i = 0; i < kRun; ++i) sources[i] = value(terms[i]);
      finish_run(arguments_, place.output_pixel(), place.channel, sources);
    });
  }

  /// value(i) is the epilogue's source for each row.
  INLINE void finish_rows(auto value) const {
    if (!exists_ || member_ != 0) return;
    float sources[kResultRun];
#pragma unroll
    for (int i = 0; i < kResultRun; ++i) sources[i] = value(i);
    finish_run(arguments_, origin_.output_pixel(), origin_.channel, sources);
  }

  template <int kOutput>
  INLINE void store_statistic(auto value) const {
    if (!exists_ || member_ != 0) return;
    constexpr View kView = kOutputs[kOutput];
    Run<kResultRun> run;
#pragma unroll
    for (int i = 0; i < kResultRun; ++i) run.words[i] = __float_as_uint(value(i));
    store_run<kView>(arguments_.output(kOutput), offset_of<kView>(origin_.at), origin_.channel,
                     run);
  }

 private:
  static constexpr int kResultRun = kAlongChannels ? 4 : kRun;

  INLINE Place place_of(unsigned item) const {
    return origin_ + Place::numbered<kRunsInRow, kRowPixels>(item);
  }

  INLINE float decoded(float x) const {
    return is_quantized(kInput.type) ? (x - parameters_.zero_point) * parameters_.scale : x;
  }

  /// Loading a whole batch of runs before using the first keeps them all in flight.
  INLINE void for_each_run(auto use) const {
    constexpr int kBatch =
        is_fixed(kRowPixels) ? smaller(ceil_div(row_items(), kTeam), 32 / kRun) : 32 / kRun;
    const int items = row_items(), steps = ceil_div(items, kTeam);
    constexpr View kSeconds = kHasParts ? kOperands[0] : kInput;
#pragma unroll 1
    for (int step = 0; step < steps; step += kBatch) {
      Run<kRun> runs[kBatch], seconds[kBatch] = {};
#pragma unroll
      for (int j = 0; j < kBatch; ++j) {
        const Place place = place_of(min(member_ + (step + j) * kTeam, items - 1));
        runs[j] =
            load_run<kInput, kRun>(arguments_.input, offset_of<kInput>(place.at), place.channel);
        if constexpr (kHasParts)
          seconds[j] = load_run<kSeconds, kRun>(arguments_.operand(0),
                                                offset_of<kSeconds>(place.at), place.channel);
      }
#pragma unroll
      for (int j = 0; j < kBatch; ++j) {
        const int item = member_ + (step + j) * kTeam;
        if (items % (kBatch * kTeam) != 0 && item >= items) continue;
        Term terms[kRun];
#pragma unroll
        for (int i = 0; i < kRun; ++i)
          terms[i] = {decoded(runs[j].template value<kInput.type>(i)),
                      __uint_as_float(seconds[j].words[i]), i,
                      kAlongChannels ? int(unsigned(item) * kRun + i) : item};
        use(place_of(item), terms);
      }
    }
  }

  template <class Combine>
  INLINE static void share(Totals& totals) {
    constexpr int kStride = kTeamInside ? 1 : kTeams, kSpan = kStride * kTeam;
#pragma unroll
    for (int distance = kStride; distance < smaller(kSpan, 32); distance *= 2)
#pragma unroll
      for (float& total : totals.of)
        total = Combine::of(total, __shfl_xor_sync(~0u, total, distance));

    // What is left is one total in each of the team's warps.
    constexpr int kJump = kStride > 32 ? kStride : 32;
    if constexpr (kSpan > kJump) {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < Totals::kCount; ++i) exchange[i][threadIdx.x] = totals.of[i];
      __syncthreads();
      const int first = threadIdx.x / kSpan * kSpan + threadIdx.x % kJump;
#pragma unroll
      for (int i = 0; i < Totals::kCount; ++i) totals.of[i] = exchange[i][first];
#pragma unroll 4
      for (int other = kJump; other < kSpan; other += kJump)
#pragma unroll
        for (int i = 0; i < Totals::kCount; ++i)
          totals.of[i] = Combine::of(totals.of[i], exchange[i][first + other]);
    }
  }

  const Arguments& arguments_;
  Parameters parameters_;
  int member_;
  bool exists_;
  Place origin_;
};

struct Itself {
  INLINE float operator()(const Term& term) const { return term.x; }
};

template <class Combine>
INLINE void reduce(const Team& team, auto value) {
  const Totals totals = team.fold<Combine>(value);
  team.finish_rows([&](int i) { return totals[i]; });
}

template <class Extreme, bool kFirst>
INLINE void locate(const Team& team) {
  using Pick = typename Choose<kFirst, Minimum, Maximum>::Result;
  const Totals best = team.fold<Extreme>(Itself{});
  const Totals index = team.fold<Pick>(
      [&](const Term& term) { return term.x == best[term.i] ? term.index : Pick::identity(); });
  // A row of NaNs has no extreme.
  team.finish_rows([&](int i) { return isinf(index[i]) ? 0 : index[i]; });
}

template <Kind kWanted>
INLINE void exponentiate(const Team& team) {
  const Totals most = team.fold<Maximum>(Itself{});
  const auto shift = [&](int i) { return isinf(most[i]) ? 0 : most[i]; };
  const auto power = [&](const Term& term) { return fast_exp2((term.x - shift(term.i)) * kLog2E); };
  Totals sums;
  if constexpr (kWanted == Kind::log_softmax) {
    // The largest terms are 1, and would swallow small ones that make all of their logarithm.
    const auto is_one = [&](const Term& term) { return term.x == shift(term.i); };
    const Totals ones = team.fold<Sum>([&](const Term& term) { return float(is_one(term)); });
    sums = team.fold<Sum>([&](const Term& term) { return is_one(term) ? 0 : power(term); });
#pragma unroll
    for (int i = 0; i < Totals::kCount; ++i) sums.of[i] = log1pf(sums[i] + (ones[i] - 1));
  } else {
    sums = team.fold<Sum>(power);
#pragma unroll
    for (float& sum : sums.of) sum = kWanted == Kind::log_sum_exp ? logf(sum) : __frcp_rn(sum);
  }
  if constexpr (kWanted == Kind::softmax) {
    team.finish_elements([&](const Term& term) { return power(term) * sums[term.i]; });
  } else if constexpr (kWanted == Kind::log_softmax) {
    team.finish_elements([&](const Term& term) { return term.x - shift(term.i) - sums[term.i]; });
  } else if constexpr (kWanted == Kind::expected_index) {
    const Totals moments =
        team.fold<Sum>([&](const Term& term) { return power(term) * term.index; });
    team.finish_rows([&](int i) { return moments[i] * sums[i]; });
  } else {
    team.finish_rows([&](int i) { return shift(i) + sums[i]; });
  }
}

template <Kind kWanted>
INLINE void center_and_scale(const Team& team) {
  Totals means, spreads;
  const auto deviation = [&](const Term& term) { return term.x - means[term.i]; };
  if constexpr (kWanted == Kind::moments && !kAlongChannels) {
    team.moments_of_channels(means, spreads);
  } else {
    means = team.fold<Sum>(Itself{});
#pragma unroll
    for (float& mean : means.of) mean = __fdiv_rn(mean, row_length());
    spreads = team.fold<Sum>(
        [&](const Term& term) { return fmaf(deviation(term), deviation(term), term.second); });
  }
#pragma unroll
  for (float& spread : spreads.of) {
    spread *= 1.0f / row_length();
    if (kWanted != Kind::moments) spread = team.gain(spread);
  }

  if constexpr (kWanted == Kind::standardize) {
    team.finish_elements([&](const Term& term) { return deviation(term) * spreads[term.i]; });
  } else {
    team.store_statistic<0>([&](int i) { return means[i]; });
    team.store_statistic<kOutputCount - 1>([&](int i) { return spreads[i]; });
  }
}

template <Kind kWanted>
INLINE void run(const Team& team) {
  using enum Kind;
  if constexpr (kWanted == sum)
    reduce<Sum>(team, Itself{});
  else if constexpr (kWanted == sum_of_magnitudes)
    reduce<Sum>(team, [](const Term& term) { return fabsf(term.x); });
  else if constexpr (kWanted == sum_of_squares)
    reduce<Sum>(team, [](const Term& term) { return term.x * term.x; });
  else if constexpr (kWanted == product)
    reduce<Product>(team, Itself{});
  else if constexpr (kWanted == maximum)
    reduce<Maximum>(team, Itself{});
  else if constexpr (kWanted == minimum)
    reduce<Minimum>(team, Itself{});
  else if constexpr (kWanted == first_maximum || kWanted == last_maximum)
    locate<Maximum, kWanted == first_maximum>(team);
  else if constexpr (kWanted == first_minimum || kWanted == last_minimum)
    locate<Minimum, kWanted == first_minimum>(team);
  else if constexpr (kWanted == standardize || kWanted == moments || kWanted == mean_and_gain)
    center_and_scale<kWanted>(team);
  else
    exponentiate<kWanted>(team);
}

extern "C" __global__ __launch_bounds__(kThreads) void reduction(
    const __grid_constant__ Arguments arguments) {
  const Team team(arguments);
  await_previous_kernel();
  run<kKind>(team);
}
