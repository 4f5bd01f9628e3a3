#include "trtexec/times.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <numeric>
#include <span>
#include <sstream>

#include "trtexec/json.h"
#include "trtexec/log.h"

namespace qfuse::cli::trtexec {
namespace {

constexpr std::size_t kMostAverages = 20;

using Runs = std::span<const TracedRun>;
using Measure = double (*)(const TracedRun&);

template <Interval TracedRun::*kStep>
double length_of(const TracedRun& run) {
  return (run.*kStep).milliseconds();
}

constexpr Measure kEnqueue = length_of<&TracedRun::enqueue>;
constexpr Measure kUpload = length_of<&TracedRun::upload>;
constexpr Measure kCompute = length_of<&TracedRun::compute>;
constexpr Measure kDownload = length_of<&TracedRun::download>;

double latency(const TracedRun& run) { return kUpload(run) + kCompute(run) + kDownload(run); }

double total_ms(Runs runs, Measure measure) {
  return std::transform_reduce(runs.begin(), runs.end(), 0.0, std::plus{}, measure);
}

std::string in_ms(double milliseconds) { return decimal(milliseconds) + " ms"; }

std::string mean_ms(Runs runs, Measure measure) {
  return in_ms(total_ms(runs, measure) / static_cast<double>(runs.size()));
}

std::string statistics(Runs runs, Measure measure, const std::vector<double>& percentiles) {
  std::vector<double> times(runs.size());
  std::ranges::transform(runs, times.begin(), measure);
  std::ranges::sort(times);
  const std::size_t count = times.size();
  std::ostringstream text;
  text << "min = " << in_ms(times.front()) << ", max = " << in_ms(times.back())
       << ", mean = " << mean_ms(runs, measure)
       << ", median = " << in_ms((times[(count - 1) / 2] + times[count / 2]) / 2);
  for (const double percent : percentiles) {
    const double rank = std::max(std::ceil(percent * static_cast<double>(count) / 100), 1.0);
    text << ", percentile(" << percent
         << "%) = " << in_ms(times[static_cast<std::size_t>(rank) - 1]);
  }
  return text.str();
}

/// Of groups of `size` runs, spread evenly over the trace.
std::string averages(Runs runs, std::size_t size) {
  const std::size_t groups = runs.size() / size;
  const std::size_t shown = std::min(groups, kMostAverages);
  std::string text;
  for (std::size_t line = 0; line < shown; ++line)
    text += average_text(runs.subspan(line * groups / shown * size, size));
  return text;
}

/// Layers are timed as medians, so those stand for the averages too.
Json profile_records(const BenchmarkResult& profile, const std::vector<std::string>& names) {
  double total_us = 0;
  for (const LayerTime& layer : profile.layers) total_us += layer.median_us;
  Json records = Json::array();
  for (std::size_t i = 0; i < profile.layers.size(); ++i) {
    const double us = profile.layers[i].median_us;
    records.push_back({{"name", names.at(i)},
                       {"timeMs", us / 1000 * static_cast<double>(profile.profiled_runs)},
                       {"averageMs", us / 1000},
                       {"medianMs", us / 1000},
                       {"percentage", total_us > 0 ? 100 * us / total_us : 0}});
  }
  return records;
}

}  // namespace

std::string average_text(Runs runs) {
  return "Average on " + std::to_string(runs.size()) +
         " runs - GPU latency: " + mean_ms(runs, kCompute) +
         " - Host latency: " + mean_ms(runs, latency) + " (enqueue " + mean_ms(runs, kEnqueue) +
         ")\n";
}

std::string summary_text(const Trace& trace, const Flags& flags) {
  const Runs runs = trace.runs;
  const double start_ms = runs.front().upload.start_ms;
  double end_ms = 0;
  for (const TracedRun& run : runs) end_ms = std::max(end_ms, run.download.end_ms);
  const double seconds = (end_ms - start_ms) / 1000;

  std::ostringstream text;
  text << "Warmup completed " << trace.warm_up_runs << " queries over " << in_ms(start_ms)
       << "\nTiming trace has " << runs.size() << " queries over " << decimal(seconds)
       << " s\n=== Trace details ===\n"
       << averages(runs, flags.averaged_runs) << "=== Performance summary ===\nThroughput: "
       << decimal(static_cast<double>(runs.size()) / seconds) << " qps\n";
  for (const auto& [label, measure] : {std::pair<const char*, Measure>{"Latency", latency},
                                       {"Enqueue Time", kEnqueue},
                                       {"H2D Latency", kUpload},
                                       {"GPU Compute Time", kCompute},
                                       {"D2H Latency", kDownload}})
    text << label << ": " << statistics(runs, measure, flags.percentiles) << '\n';
  text << "Total Host Walltime: " << decimal(seconds)
       << " s\nTotal GPU Compute Time: " << decimal(total_ms(runs, kCompute) / 1000) << " s\n";
  return text.str();
}

std::string times_json(const Trace& trace) {
  Json records = Json::array();
  for (const TracedRun& run : trace.runs)
    records.push_back({{"startEnqMs", run.enqueue.start_ms},
                       {"endEnqMs", run.enqueue.end_ms},
                       {"startH2dMs", run.upload.start_ms},
                       {"endH2dMs", run.upload.end_ms},
                       {"startComputeMs", run.compute.start_ms},
                       {"endComputeMs", run.compute.end_ms},
                       {"startD2hMs", run.download.start_ms},
                       {"endD2hMs", run.download.end_ms},
                       {"h2dMs", kUpload(run)},
                       {"computeMs", kCompute(run)},
                       {"d2hMs", kDownload(run)},
                       {"latencyMs", latency(run)}});
  return json_list(records) + '\n';
}

std::string profile_text(const BenchmarkResult& profile, const std::vector<std::string>& names) {
  std::ostringstream text;
  text << "=== Profile (" << profile.profiled_runs << " iterations ) ===\n"
       << "   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer\n"
       << std::fixed;
  const auto add_row = [&](double each_ms, double percent, const std::string& name) {
    text << std::setprecision(2) << std::setw(11)
         << each_ms * static_cast<double>(profile.profiled_runs) << std::setprecision(4)
         << std::setw(13) << each_ms << std::setw(13) << each_ms << std::setprecision(1)
         << std::setw(10) << percent << "   " << name << '\n';
  };
  double sum_ms = 0;
  for (const Json& record : profile_records(profile, names)) {
    add_row(record["medianMs"], record["percentage"], record["name"]);
    sum_ms += record["medianMs"].get<double>();
  }
  add_row(sum_ms, 100, "Total");
  return text.str();
}

std::string profile_json(const BenchmarkResult& profile, const std::vector<std::string>& names) {
  Json records = profile_records(profile, names);
  records.insert(records.begin(), Json::object({{"count", profile.profiled_runs}}));
  return json_list(records) + '\n';
}

}  // namespace qfuse::cli::trtexec
