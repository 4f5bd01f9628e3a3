// The average of whole channels, with a block or a cluster for each slice of a sample's channels.
#include "families/global_pool/averages.cuh"

static_assert(sizeof(Averages) <= kSharedBytes);

extern "C" __global__ __launch_bounds__(kThreads, 1024 / kThreads) void global_pool(
    const __grid_constant__ Arguments arguments) {
  extern __shared__ uint4 memory[];
  Averages& averages = *reinterpret_cast<Averages*>(memory);
  const Part part;
  const auto column = Averages::Mine::first(part);
  averages.open();
  await_previous_kernel();

  averages.sum_columns(arguments, part, column);
  __syncthreads();
  averages.divide([&](int quad, const float(&sources)[4]) {
    const int channel = part.first_channel() + 4 * quad;
    if (part.pixel_part == 0 && channel < kChannels)
      finish_run(arguments, part.sample, channel, sources);
  });
}
