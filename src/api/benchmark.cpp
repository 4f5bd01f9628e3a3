#include "qfuse/benchmark.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/format.h"

namespace qfuse {
namespace {

std::string profile_table(const std::vector<LayerTime>& layers) {
  double total_us = 0;
  std::size_t kernel_width = 0;
  for (const LayerTime& layer : layers) {
    total_us += layer.median_us;
    kernel_width = std::max(kernel_width, layer.kernel.size());
  }
  std::string table = formatted("{:>10}  share  {:{}}  layer\n", "us", "kernel", kernel_width);
  for (const LayerTime& layer : layers)
    table += formatted("{:10.1f} {:5.1f}%  {:{}}  {}\n", layer.median_us,
                       100 * layer.median_us / total_us, layer.kernel, kernel_width, layer.name);
  return table + formatted("{:10.1f} in all, with each layer timed apart\n\n", total_us);
}

double mebibytes(std::int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace

std::string to_string(const BenchmarkResult& result) {
  std::string text = result.layers.empty() ? "" : profile_table(result.layers);
  text += formatted("device    {}\n", result.device);
  text += formatted("median    {:.1f} us at batch {}, {:.0f} samples/s\n", result.median_us,
                    result.batch, static_cast<double>(result.batch) * 1e6 / result.median_us);
  text += formatted("p99       {:.1f} us, of {} runs\n", result.p99_us, result.runs);
  text += formatted("launches  {}\n", result.launches);
  text += formatted("arena     {:.2f} MiB, for {:.2f} MiB alive at once\n",
                    mebibytes(result.arena_bytes), mebibytes(result.peak_live_bytes));
  return text + formatted("build     {:.2f} s\n", result.build_seconds);
}

std::string to_json(const BenchmarkResult& result) {
  using Json = nlohmann::ordered_json;
  Json json{{"device", result.device},
            {"median_us", result.median_us},
            {"p99_us", result.p99_us},
            {"build_seconds", result.build_seconds},
            {"batch", result.batch},
            {"runs", result.runs},
            {"launches", result.launches},
            {"arena_bytes", result.arena_bytes},
            {"peak_live_bytes", result.peak_live_bytes}};
  for (const LayerTime& layer : result.layers)
    json["layers"].push_back(
        {{"name", layer.name}, {"kernel", layer.kernel}, {"median_us", layer.median_us}});
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace qfuse
